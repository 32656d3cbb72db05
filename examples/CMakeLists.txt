# Each example checks its own result, so each is a test too.
function(hostattn_add_example name source)
  add_executable(hostattn_${name} ${source})
  target_link_libraries(hostattn_${name} PRIVATE hostattn::kernels hostattn_warnings ${ARGN})
  add_test(NAME example.${name} COMMAND hostattn_${name})
endfunction()

hostattn_add_example(demo demo.cpp hostattn_test_support)
