/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Copies stdin to stdout, and joins the accents of each line.

#include <iostream>

#include "core/accents.h"

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << moshi::join_accents(line) << "\n";
  }
}
