// What Linux has long had, and the glibc that the wheels are built against does not yet name.

#ifndef FEDPRESS_CORE_PLATFORM_OLD_GLIBC_H_
#define FEDPRESS_CORE_PLATFORM_OLD_GLIBC_H_

#include <fcntl.h>
#include <unistd.h>

#ifdef __GLIBC__
#if !__GLIBC_PREREQ(2, 27)

#include <sys/syscall.h>

#include <cerrno>

#include <linux/memfd.h>

#ifndef F_OFD_GETLK
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

inline int memfd_create(const char* name, unsigned flags) {
  return static_cast<int>(::syscall(SYS_memfd_create, name, flags));
}

#if !__GLIBC_PREREQ(2, 25)
// Up to 256 bytes, which the kernel never cuts short.
inline int getentropy(void* bytes, size_t size) {
  const long filled = TEMP_FAILURE_RETRY(::syscall(SYS_getrandom, bytes, size, 0));
  return filled == static_cast<long>(size) ? 0 : -1;
}
#endif

#endif
#endif

#endif  // FEDPRESS_CORE_PLATFORM_OLD_GLIBC_H_
