# The SelfAttention operator. The same tests run through C++ and through C.
add_library(operator_tests OBJECT operator_test.cpp operator_rules_test.cpp cache_steps_test.cpp operator_case.cpp)
target_compile_options(operator_tests PRIVATE ${HOSTATTN_TEST_OPTIMISATION})
target_link_libraries(operator_tests PRIVATE hostattn::kernels hostattn_test_support hostattn_warnings GTest::gtest)

hostattn_add_test(operator_test SOURCES through_cpp.cpp LIBRARIES operator_tests)
hostattn_add_test(operator_c_test SOURCES through_c.cpp LIBRARIES operator_tests hostattn::c)
