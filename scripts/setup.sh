# Sourced by scripts/demo, scripts/test and .ci/run, from the repository's root: installs what is missing, and builds.
# System packages come from apt. What comes from PyPI goes into .deps/, and nowhere else.
# shellcheck shell=bash

export PATH=$PWD/.deps/venv/bin:$PATH

heading() { printf '\n== %s\n' "$*"; }
has() { command -v "$1" >/dev/null; }
has_header() { has cc && cc -E -DPCRE2_CODE_UNIT_WIDTH=8 -include "$1" -x c /dev/null >/dev/null 2>&1; }

install_packages() {
    (($#)) || return 0
    local sudo=()
    ((EUID == 0)) || sudo=(sudo)
    if ! has apt-get || ! has "${sudo[0]:-env}"; then
        echo "Install these Debian packages, or your system's counterparts, and run this again: $*" >&2
        exit 1
    fi
    heading "Installing $*"
    "${sudo[@]}" apt-get update -qq || true # one unreachable source fails this, and the others may do
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# Each argument is PACKAGE:PROGRAM or PACKAGE:HEADER.h, and the package is installed if the other is missing.
need_packages() {
    local pair missing=()
    for pair; do
        case $pair in
        *.h) has_header "${pair#*:}" ;;
        *) has "${pair#*:}" ;;
        esac || missing+=("${pair%%:*}")
    done
    install_packages "${missing[@]}"
}

# usage: [venv=DIR] pip_install PIP_ARGUMENT...
pip_install() {
    local folder=${venv:-.deps/venv}
    if [[ ! -x $folder/bin/pip ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv ca-certificates
        python3 -m venv "$folder"
    fi
    heading "Installing ${*: -1} into .deps"
    "$folder/bin/pip" install --quiet --disable-pip-version-check "$@"
    hash -r
}

need_python_tool() { "$1" --version >/dev/null 2>&1 || pip_install "$1"; }

# PyTorch and its CUDA libraries take 5 GB, so only those who ask get them.
need_pytorch() { pip_install --no-compile --requirement tests/python/requirements.txt; }

# vLLM takes 9 GB, and another PyTorch than the other tests, so it has an environment of its own.
need_vllm() { venv=.deps/vllm pip_install --no-compile --requirement tests/vllm/requirements.txt; }

# usage: [build_target=NAME] build DIR [CMAKE_OPTION...]
build() {
    local folder=$1
    shift
    need_packages gcc:cc libc6-dev:stdio.h make:make cmake:cmake libyaml-dev:yaml.h libjansson-dev:jansson.h \
        libpcre2-dev:pcre2.h libxxhash-dev:xxhash.h check:check.h
    heading "Building in $folder"
    cmake -S . -B "$folder" --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF "$@"
    cmake --build "$folder" --parallel "$(nproc)" --target "${build_target:-all}"
}

# usage: need_nvrtc PATH_OF_TILEJIT. The library finds a wheel in .deps by itself. A driver loads cubins from its own
# major version of CUDA and earlier ones, so 12 is the choice unless the driver is known to be later.
need_nvrtc() {
    local info wheel='nvidia-cuda-nvrtc-cu12==12.9.*'
    info=$("$1" info --json)
    [[ $info != *'"nvrtc": {"version"'* && -z ${TILEJIT_NVRTC:-} ]] || return 0
    [[ $info != *'"driver": {"cuda": "1'[3-9]* ]] || wheel='nvidia-cuda-nvrtc==13.0.*'
    pip_install --upgrade --target .deps "$wheel"
}
