#ifndef FEDPRESS_TESTS_COMPAT_APPS_EXPECT_H_
#define FEDPRESS_TESTS_COMPAT_APPS_EXPECT_H_

#include <stdio.h>
#include <stdlib.h>

// Ends the program with 1, unless the condition holds. For C and C++.
#define EXPECT(...)                                                              \
  do {                                                                           \
    if (!(__VA_ARGS__)) {                                                        \
      fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #__VA_ARGS__); \
      _Exit(1);                                                                  \
    }                                                                            \
  } while (0)

#endif  // FEDPRESS_TESTS_COMPAT_APPS_EXPECT_H_
