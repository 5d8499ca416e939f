# find_package(rlcore CONFIG) gives the target rlcore::env, for a MODULE library that holds an env.
if(NOT TARGET rlcore::env)
  get_filename_component(_rlcore_include "${CMAKE_CURRENT_LIST_DIR}/../include" ABSOLUTE)
  add_library(rlcore::env INTERFACE IMPORTED)
  # With visible symbols, two builds of one env in a process would share their constants.
  set_target_properties(rlcore::env PROPERTIES
                        INTERFACE_INCLUDE_DIRECTORIES "${_rlcore_include}"
                        INTERFACE_COMPILE_OPTIONS "-fvisibility=hidden;-ffp-contract=off"
                        INTERFACE_COMPILE_FEATURES cxx_std_20)
  unset(_rlcore_include)
endif()
