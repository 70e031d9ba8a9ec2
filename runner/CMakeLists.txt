# Builds the runner or the chat's library with ExecuTorch. build-android.sh sets the options.
cmake_minimum_required(VERSION 3.24)
project(ptebuild_runner C CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Newer phones have pages of 16 KiB. This also holds for ExecuTorch's own library for QNN.
add_link_options("LINKER:-z,max-page-size=16384")

add_subdirectory("${EXECUTORCH_SOURCE}" executorch EXCLUDE_FROM_ALL)
# Nothing refers to these kernels by name, so the linker would drop them.
executorch_target_link_options_shared_lib(custom_ops)
# executorch::kernels would ask for custom_ops_aot_lib, which is built only for Python.
set(kernels optimized_native_cpu_ops_lib quantized_ops_lib custom_ops)
set(libraries executorch executorch::backends executorch::extensions extension_threadpool ${kernels})

add_executable(ptebuild_runner runner.cpp)
target_link_libraries(ptebuild_runner PRIVATE ${libraries})

if(TARGET tokenizers)
  add_library(ptebuild_chat SHARED language_model_jni.cpp)
  target_link_libraries(ptebuild_chat PRIVATE ${libraries} tokenizers)
endif()
