# shellcheck shell=bash
# Provides a PgBouncer that keeps prepared statements, which takes 1.21. Source this file after setup.sh.

have_pgbouncer() {
    have pgbouncer &&
        printf '%s\n' "PgBouncer 1.21" "$(pgbouncer --version | sed -n 1p)" | sort --version-sort --check=quiet
}

# Unpacks the source of Debian 13's PgBouncer in the current directory. apt checks its signature, and keeps its lists
# here, so the machine's own are untouched.
fetch_pgbouncer() {
    local mirror keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    # shellcheck disable=SC2016 # apt expands it.
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [ -n "$mirror" ] || return 1
    mkdir -p lists/partial none
    echo "deb-src [signed-by=$keyring] $mirror trixie main" >sources.list
    local apt=(apt-get -q -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/none"
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/none" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update && "${apt[@]}" source --download-only pgbouncer &&
        tar --extract --strip-components=1 --file pgbouncer_*.orig.tar.gz
}

# Uses the machine's own if that is new enough. Otherwise it builds one, since a package would also start a server.
# shellcheck disable=SC2154 # setup.sh sets $cache.
need_pgbouncer() {
    PATH=$cache/pgbouncer:$PATH:/usr/sbin
    have_pgbouncer && return
    local advice="install PgBouncer 1.21 or later" build
    have apt-get || fail "$advice"
    # This also fetches the machine's own lists, which name its mirror.
    system_install libevent-dev "" "" "" || fail "$advice, or libevent-dev to build it with"
    have make || system_install make "" "" ""
    have pkg-config || system_install pkg-config "" "" ""
    mkdir -p "$cache/pgbouncer"
    build=$(mktemp -d)
    (cd "$build" && fetch_pgbouncer && ./configure --quiet --without-openssl --without-cares CFLAGS=-O1 &&
        make --silent pgbouncer && mv pgbouncer "$cache/pgbouncer/") || fail "$advice: building it in $build failed"
    rm -rf "$build"
}
