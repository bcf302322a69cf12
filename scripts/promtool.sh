# shellcheck shell=bash
# Provides promtool, which tests the alert rules. Source this file after setup.sh.

# Debian packages it with a server that would start at once, so the one program is taken out of the package.
# shellcheck disable=SC2154 # setup.sh sets $cache.
need_promtool() {
    PATH=$PATH:$cache/promtool
    have promtool && return
    local advice="install promtool, which comes with Prometheus" package=prometheus unpacked
    have apt-get || fail "$advice"
    if [ -z "$(apt-cache madison prometheus)" ]; then
        if [ "$(id -u)" = 0 ]; then apt-get update -q; else sudo apt-get update -q; fi
    fi
    [ -z "$(apt-cache madison promtool)" ] || package=promtool
    mkdir -p "$cache/promtool"
    unpacked=$(mktemp -d)
    (cd "$unpacked" && apt-get -q -o "APT::Sandbox::User=$(id -un)" download "$package" &&
        dpkg-deb --extract ./*.deb . && mv usr/bin/promtool "$cache/promtool/") || fail "$advice"
    rm -rf "$unpacked"
}
