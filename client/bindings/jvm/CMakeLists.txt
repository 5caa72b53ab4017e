# The Java API's native library and, unless Gradle builds the classes for Android, its jar.

fedpress_edge_library(fedpress-jni SOURCES jni_api.cc EXPORTS JNI_OnLoad)
if(ANDROID)
  return()
endif()

find_package(Java 11 REQUIRED COMPONENTS Development)
file(REAL_PATH ${Java_JAVAC_EXECUTABLE} compiler)
cmake_path(SET JAVA_HOME NORMALIZE ${compiler}/../..)
find_package(JNI REQUIRED OPTIONAL_COMPONENTS JVM)
target_link_libraries(fedpress-jni PRIVATE JNI::JNI)

# Native.java looks for the library under the JVM's names for the system and the CPU.
string(REPLACE x86_64 amd64 cpu ${CMAKE_SYSTEM_PROCESSOR})
set(contents ${CMAKE_CURRENT_BINARY_DIR}/contents)
set(natives ${contents}/fedpress/${CMAKE_SYSTEM_NAME}-${cpu})
file(GLOB classes CONFIGURE_DEPENDS fedpress/*.java)
add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/fedpress.jar
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${contents}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${natives} ${contents}/META-INF/proguard
  COMMAND ${CMAKE_STRIP} -o ${natives}/$<TARGET_FILE_NAME:fedpress-jni> $<TARGET_FILE:fedpress-jni>
  COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/LICENSE ${FEDPRESS_NOTICES} ${contents}/META-INF
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/fedpress.pro ${contents}/META-INF/proguard
  COMMAND ${Java_JAVAC_EXECUTABLE} --release 8 -encoding UTF-8 -parameters -Xlint:all,-options
          -d ${contents} ${classes}
  COMMAND ${Java_JAR_EXECUTABLE} --create --file ${PROJECT_BINARY_DIR}/fedpress.jar -C ${contents} .
  DEPENDS ${classes} fedpress.pro fedpress-jni VERBATIM)
add_custom_target(fedpress_jar ALL DEPENDS ${PROJECT_BINARY_DIR}/fedpress.jar)
