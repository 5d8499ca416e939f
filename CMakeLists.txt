cmake_minimum_required(VERSION 3.21)
project(rlcore LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

option(RLCORE_WERROR "Treat compiler warnings as errors" OFF)
option(RLCORE_CORE_TESTS "Build the core's own tests, not the module" OFF)
set(RLCORE_SANITIZE "" CACHE STRING "Build with -fsanitize=<this>")

# Without contraction into fused multiply-adds, the envs give the same bits everywhere.
add_compile_options(-Wall -Wextra -ffp-contract=off $<$<BOOL:${RLCORE_WERROR}>:-Werror>)
if(RLCORE_SANITIZE)
  add_compile_options(-fsanitize=${RLCORE_SANITIZE} -fno-sanitize-recover=all -g -O1)
  add_link_options(-fsanitize=${RLCORE_SANITIZE})
endif()
include_directories(src rlcore/include)
find_package(Threads REQUIRED)

file(GLOB core_sources CONFIGURE_DEPENDS
     src/base/*.cpp src/collect/*.cpp src/compute/*.cpp src/pool/*.cpp src/replay/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS src/compute/kernels/*.cpp)
file(GLOB env_sources CONFIGURE_DEPENDS src/envs/*.cpp)
list(FILTER env_sources EXCLUDE REGEX "/builtin\\.cpp$")
add_library(core STATIC ${core_sources} ${env_sources})
target_link_libraries(core PUBLIC Threads::Threads)

# Compiles the hot sources once more, into the namespace rlcore::<name>.
function(add_instruction_set name lanes)
  add_library(isa_${name} OBJECT src/envs/builtin.cpp ${kernel_sources})
  target_compile_definitions(isa_${name} PRIVATE RLCORE_ISA=${name} RLCORE_LANES=${lanes})
  # GCC otherwise leaves long chains of dependent arithmetic one after another.
  target_compile_options(isa_${name} PRIVATE ${ARGN}
                         "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
  target_sources(core PRIVATE $<TARGET_OBJECTS:isa_${name}>)
endfunction()

set_source_files_properties(${kernel_sources} PROPERTIES
                            COMPILE_OPTIONS "-ffp-contract=fast;-fno-math-errno;-fno-trapping-math")

add_instruction_set(baseline 2)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 4 -mavx2 -mfma)
  add_instruction_set(avx512 8 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mavx512bf16
                      -mfma)
endif()

if(RLCORE_CORE_TESTS)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/core/*.cpp)
  add_executable(core_tests ${test_sources})
  target_link_libraries(core_tests PRIVATE core)
  return()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(pybind11 CONFIG REQUIRED)
file(GLOB module_sources CONFIGURE_DEPENDS src/bind/*.cpp src/python/*.cpp)
pybind11_add_module(extension NO_EXTRAS ${module_sources})
# NumPy's own normal numbers, to the bit, from the libraries that it ships for extensions.
list(GET Python_NumPy_INCLUDE_DIRS 0 numpy_headers)
target_link_libraries(extension PRIVATE core Python::NumPy
                      "${numpy_headers}/../../random/lib/libnpyrandom.a"
                      "${numpy_headers}/../lib/libnpymath.a")
install(TARGETS extension LIBRARY DESTINATION rlcore/_core)
