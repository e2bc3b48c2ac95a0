# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# The last step of an install lists what it wrote, as sha256sum would. That
# tells a whole SDK from a damaged one, and its files from anyone else's.

get_filename_component(
  _prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE BASE_DIR
  "${CMAKE_CURRENT_BINARY_DIR}"
)
set(_listing "")
foreach(_file IN LISTS CMAKE_INSTALL_MANIFEST_FILES)
  file(SHA256 "$ENV{DESTDIR}${_file}" _sum)
  file(RELATIVE_PATH _name "${_prefix}" "${_file}")
  string(APPEND _listing "${_sum}  ${_name}\n")
endforeach()
file(WRITE "$ENV{DESTDIR}${_prefix}/share/moshi/SHA256SUMS" "${_listing}")
list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${_prefix}/share/moshi/SHA256SUMS")
