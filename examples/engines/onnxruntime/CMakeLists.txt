# ONNXRUNTIME_ROOT holds ONNX Runtime's include/. Nothing of it is linked: a session hands the library its API.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h HINTS ${ONNXRUNTIME_ROOT}/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)

add_library(hostattn_onnxruntime MODULE library.cpp)
target_include_directories(hostattn_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(hostattn_onnxruntime PRIVATE hostattn::kernels)
