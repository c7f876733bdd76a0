# A project that uses an installed Trivet: cmake -S samples/installed -B FOLDER -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
project(list_devices C)

find_package(Trivet 0.1 REQUIRED)
add_executable(list_devices list_devices.c)
target_link_libraries(list_devices PRIVATE Trivet::trivet)
