# What every script of these tests may call. $UP is a directory for upstream repositories, and $RAN a file that a
# planted program creates.

# commit NAME [TEXT]: writes a file and commits it.
commit() { echo "${2:-$1}" > "$1"; git add -- "$1"; git commit -qm "${2:-$1}"; }

# start [OPTION...]: a repository with two commits on main.
start() { git init -q "$@"; commit a; commit b; }

# Makes main and side disagree about the file a. Side has one more commit, which adds s.
diverge() { git switch -qc side; commit a side; commit s; git switch -q main; commit a ours; }

# upstream NAME: a repository with four commits, made once for the host and its twin.
upstream() { [ -d "$UP/$1" ] || (mkdir -p "$UP/$1"; cd "$UP/$1"; start; commit c; commit d); }

# fails COMMAND...
fails() { if "$@"; then echo "did not fail: $*" >&2; exit 1; fi; }

# is TEXT COMMAND...: the command prints that.
is() {
    want=$1; shift; got=$("$@")
    [ "$got" = "$want" ] || { printf '%s\nprinted: %s\nnot: %s\n' "$*" "$got" "$want" >&2; exit 1; }
}

subject() { git log -1 --format=%s "$1" --; }

# All that git says of a repository, but for Belay's own refs. It must be sound.
facts() {
    git status --porcelain=v2 --untracked-files=all
    git status | grep -E '^You (are|have)|in progress' || true
    git symbolic-ref -q HEAD || git rev-parse HEAD
    git for-each-ref --format='%(refname) %(objectname) %(symref)' | grep -av -e '^refs/belay/' -e '/HEAD ' || true
    git stash list --format='%H %gs'
    git ls-files --stage -v
    git fsck --full --no-dangling >&2
}

# plant: hooks and config that create $RAN whenever git obeys them.
plant() {
    dir=$(git rev-parse --absolute-git-dir)
    mkdir -p "$dir/hooks"
    for hook in reference-transaction post-index-change post-checkout pre-commit pre-auto-gc; do
        printf '#!/bin/sh\ntouch %s\n' "$RAN" > "$dir/hooks/$hook"; chmod +x "$dir/hooks/$hook"
    done
    mkdir -p "$dir/info"; echo '* filter=planted' > "$dir/info/attributes"
    planted_config >> "$dir/config"
}

planted_config() {
    printf '[core]\nfsmonitor = touch %s\npager = touch %s\n' "$RAN" "$RAN"
    printf '[filter "planted"]\nclean = touch %s && cat\nsmudge = touch %s && cat\n' "$RAN" "$RAN"
    printf '[alias]\nplanted = !touch %s\n[log]\nshowSignature = true\n[gpg]\nprogram = planted\n' "$RAN"
}
