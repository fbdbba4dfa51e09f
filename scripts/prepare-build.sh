#!/usr/bin/env bash
# Installs what cargo needs to build Warren, and tells cargo about it in .cargo/local.toml.
#
# Compiling RocksDB's bundled C++ is by far the longest part of a build, so where micromamba is
# present, conda-forge's build of the same version is linked instead, statically.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "error: $*" >&2; exit 1; }

# The crate's version ends in that of the RocksDB which its bindings are made from, as in 0.19.0+11.8.1.
ROCKSDB_VERSION=$(sed -n '/^name = "librocksdb-sys"$/{n;s/^version = ".*+\([0-9.]*\)"$/\1/p}' Cargo.lock)
[[ $ROCKSDB_VERSION =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] ||
    fail "Cargo.lock must have one librocksdb-sys, with a version that ends in RocksDB's, such as +11.8.1"
prebuilt=${XDG_CACHE_HOME:-$HOME/.cache}/warren/rocksdb-$ROCKSDB_VERSION-crc

echo "Checking for a C++ compiler, Snappy and libclang, and installing what is missing."
scripts/debian-packages.sh build-essential libsnappy-dev
# bindgen takes any version of libclang, but not libclang-cpp.
compgen -G '/usr/lib/*/libclang-[0-9]*.so*' >/dev/null || scripts/debian-packages.sh libclang-dev

# RocksDB checksums every byte that it writes. Without these flags that takes a tenth of a busy node's time.
CRC_FLAGS='-msse4.2 -mpclmul'
WAY_OUT='To compile RocksDB instead, take micromamba off the PATH.'

# Compiles that one file again, from the source that the crate bundles.
use_hardware_checksums() {
    local archive=$1 manifest
    manifest=$(cargo metadata --locked --format-version 1 | grep -o '"manifest_path":"[^"]*/librocksdb-sys-[^"]*"' | cut -d '"' -f 4)
    local source=${manifest%/*}/rocksdb object=${archive%/*}/crc32c.cc.o
    # shellcheck disable=SC2086
    g++ -std=c++20 -O2 -fPIC $CRC_FLAGS -DNDEBUG -DROCKSDB_PLATFORM_POSIX -DOS_LINUX -I"$source" -I"$source/include" \
        -c "$source/util/crc32c.cc" -o "$object"
    ar rs "$archive" "$object"
    rm "$object"
}

# Another version could well link, and then go wrong at run time.
check_version() {
    local header=$1/include/rocksdb/version.h found
    [[ -f $header ]] || fail "the RocksDB that was fetched has no version.h, so its version cannot be checked"
    found=$(awk '$1 == "#define" { value[$2] = $3 }
        END { print value["ROCKSDB_MAJOR"] "." value["ROCKSDB_MINOR"] "." value["ROCKSDB_PATCH"] }' "$header")
    [[ $found == "$ROCKSDB_VERSION" ]] ||
        fail "the RocksDB that was fetched is $found, but Cargo.lock needs $ROCKSDB_VERSION. $WAY_OUT"
}

fetch_rocksdb() {
    # Only what has passed the check gets the name that later runs look for.
    work=$prebuilt.partial
    trap 'rm -rf "$work"' EXIT
    rm -rf "$work"
    mkdir -p "$work/lib"
    echo "Fetching a prebuilt RocksDB $ROCKSDB_VERSION from conda-forge. Later builds reuse it."
    micromamba create -yq -p "$work/env" -c conda-forge "rocksdb=$ROCKSDB_VERSION=*default" libstdcxx-devel_linux-64 ||
        fail "micromamba could not fetch RocksDB $ROCKSDB_VERSION. $WAY_OUT"
    check_version "$work/env"
    cp "$work/env/lib/librocksdb.a" "$work"/env/lib/gcc/*/*/libstdc++.a "$(gcc -print-file-name=libsnappy.a)" "$work/lib"
    echo "Fetching the crates, and compiling RocksDB's checksums for SSE 4.2."
    use_hardware_checksums "$work/lib/librocksdb.a"
    mv "$work/lib" "$prebuilt"
}

if [[ -d $prebuilt ]]; then
    echo "Using the prebuilt RocksDB $ROCKSDB_VERSION in $prebuilt."
elif [[ $(uname -sm) != "Linux x86_64" ]]; then
    echo "The first build compiles RocksDB $ROCKSDB_VERSION, which is slow. Only x86-64 Linux can use a prebuilt one."
elif command -v micromamba >/dev/null; then
    fetch_rocksdb
else
    echo "The first build compiles RocksDB $ROCKSDB_VERSION, which is slow: it takes longer than all the rest."
    echo "To avoid that, put micromamba on the PATH and start again: a prebuilt one is then used. See docs/install.md."
fi

{
    echo "[env]"
    echo "BINDGEN_EXTRA_CLANG_ARGS = '-I$(gcc -print-file-name=include)'"
    if [[ -d $prebuilt ]]; then
        for library in ROCKSDB SNAPPY; do
            echo "${library}_LIB_DIR = '$prebuilt'"
            echo "${library}_STATIC = '1'"
        done
    elif [[ $(uname -m) == x86_64 ]]; then
        echo "CXXFLAGS = '$CRC_FLAGS'"
    fi
} >.cargo/local.toml
