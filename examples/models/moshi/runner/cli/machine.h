/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>
#include <string>

namespace moshi::cli {

std::string cpu_name();

/// In bytes, mapped files included.
int64_t peak_resident_memory();

/// Where the system does not tell, the peak.
int64_t resident_memory();

/// Less the mapped files, which the system can take back. Again, or the peak.
int64_t private_memory();

} // namespace moshi::cli
