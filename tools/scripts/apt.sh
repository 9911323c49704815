#!/usr/bin/env bash
# What the scripts that install Debian's packages share. They source this file.

have() { command -v "$1" >/dev/null; }

say() { echo "${0##*/}: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

has_c_compiler() { cc -E -x c - <<<'#include <stdio.h>' &>/dev/null; }

has_python_venv() { python3 -c 'import ensurepip' 2>/dev/null; }

# Fetches apt's package lists, once, before the packages named are installed.
prepare_apt() {
  have apt-get || fail "install what Debian calls $*, then run this again"
  ((EUID == 0)) || have sudo || fail "run 'apt-get install $*' as root, then run this again"
  [[ -n ${apt_updated:-} ]] || as_root apt-get update -qq
  apt_updated=yes
}

apt_install() {
  (($# > 0)) || return 0
  say "installing with apt: $*"
  prepare_apt "$@"
  # Its errors go to standard error.
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}
