/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "cli/machine.h"

#include <sys/resource.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <fstream>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__ANDROID__)
#include <sys/system_properties.h>
#endif

namespace moshi::cli {
namespace {

/// The value on the "key: value" line of a /proc file, or "".
std::string proc_field(const char* path, const char* key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t start = line.find_first_not_of(": \t", line.find(':'));
    if (line.rfind(key, 0) == 0 && start != line.npos) {
      return line.substr(start);
    }
  }
  return "";
}

int64_t memory_field(const char* key) {
  const std::string kibibytes = proc_field("/proc/self/status", key);
  if (!kibibytes.empty()) {
    return 1024 * std::atoll(kibibytes.c_str());
  }
  // Apple's is in bytes. Linux's would count the process that started us.
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

} // namespace

std::string cpu_name() {
  char buffer[256] = {};
#if defined(__APPLE__)
  size_t size = sizeof(buffer) - 1;
  sysctlbyname("machdep.cpu.brand_string", buffer, &size, nullptr, 0);
#elif defined(__ANDROID__)
  __system_property_get("ro.soc.model", buffer);
#endif
  const std::string name =
      buffer[0] != '\0' ? buffer : proc_field("/proc/cpuinfo", "model name");
  utsname system = {};
  uname(&system);
  return name.empty() ? system.machine : name;
}

int64_t peak_resident_memory() {
  return memory_field("VmHWM");
}

int64_t private_memory() {
  return memory_field("RssAnon");
}

int64_t resident_memory() {
  return memory_field("VmRSS");
}

} // namespace moshi::cli
