# Builds the runner together with ExecuTorch's source. build-android.sh sets the options.
cmake_minimum_required(VERSION 3.24)
project(ptebuild_runner C CXX)
set(CMAKE_CXX_STANDARD 17)

add_subdirectory("${EXECUTORCH_SOURCE}" executorch EXCLUDE_FROM_ALL)
# Nothing refers to these kernels by name, so the linker would drop them.
executorch_target_link_options_shared_lib(custom_ops)

add_executable(ptebuild_runner runner.cpp)
target_link_libraries(
  ptebuild_runner
  PRIVATE executorch executorch::backends executorch::extensions executorch::kernels custom_ops
)
