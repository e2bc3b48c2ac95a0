#!/usr/bin/env bash
# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

# Runs a command with Debian 13's /usr, which has Swift 6, in a mount namespace of its own.
# The first call unpacks that, which is 2.5 GB. It needs root.
set -euo pipefail
root=${XDG_CACHE_HOME:-$HOME/.cache}/executorch-moshi/debian13-swift

mkdir -p "$(dirname "$root")"
(
  flock 9
  if [ ! -d "$root" ]; then
    rm -rf "$root.partial"
    mmdebstrap --quiet --variant=extract --include=swiftlang,swiftlang-dev,g++ \
      trixie "$root.partial"
    mv "$root.partial" "$root"
  fi
) 9>"$root.lock"
# shellcheck disable=SC2016
exec unshare --mount sh -c 'mount --bind -o ro "$0/usr" /usr && exec "$@"' "$root" "$@"
