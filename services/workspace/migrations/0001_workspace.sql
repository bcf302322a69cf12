-- The only clock that decisions read. Tests replace this function to steer time.
CREATE FUNCTION clock() RETURNS timestamptz LANGUAGE sql AS 'SELECT clock_timestamp()';

-- What tells a directory from another at the same path.
CREATE TYPE root_identity AS (boot_id text, device bigint, inode bigint, born_ns bigint);

CREATE TABLE workspaces (
    company_id uuid NOT NULL,
    id         uuid NOT NULL,
    name       text,
    -- A real path that ends in a slash, so that a prefix is an ancestor.
    directory  bytea UNIQUE,
    -- What a git worktree is checked out from.
    repository bytea,
    base_ref   text,
    branch     text,
    excludes   text[] NOT NULL DEFAULT '{}',
    epoch      bigint NOT NULL DEFAULT 0,
    -- The next epoch is above this too. A fence puts it past all that the backup lacks.
    epoch_floor bigint NOT NULL DEFAULT 0,
    head       text,
    -- The filesystem that the directory was on when it last had files.
    device     bigint,
    start_from_checkpoint boolean NOT NULL DEFAULT false,
    private    boolean NOT NULL DEFAULT false,
    readers    text[] NOT NULL DEFAULT '{}',
    -- Orders the list, whose page token must not be the id of a hidden workspace.
    position   bigint GENERATED ALWAYS AS IDENTITY,
    created_at timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (company_id, id),
    UNIQUE (company_id, name),
    CONSTRAINT stored_or_directory CHECK (num_nulls(name, directory) = 1),
    CONSTRAINT a_worktree_is_whole CHECK (num_nulls(repository, base_ref, branch, directory) = 0 OR num_nulls(repository, base_ref, branch) = 3)
);
CREATE INDEX workspaces_in_order ON workspaces (company_id, position);

CREATE TABLE holds (
    company_id   uuid NOT NULL,
    run_id       uuid NOT NULL,
    workspace_id uuid NOT NULL,
    -- Empty once the task is purged.
    task_id      text NOT NULL,
    -- A row with no epoch is a tombstone: the hold was closed before it was taken.
    epoch        bigint,
    state        text NOT NULL CHECK (state IN ('open', 'closing', 'settled')),
    outcome      text CHECK (outcome IN ('saved', 'unused', 'abandoned', 'lost')),
    settled_at   timestamptz,
    -- The workspace's exclude list when the hold was taken.
    excludes     text[] NOT NULL DEFAULT '{}',
    fault        text CHECK (fault IN ('base_ref', 'other_branch')),
    evidence     integer NOT NULL DEFAULT 0,
    -- Counts the saves that have begun. Only the last may read the sandbox through its provider.
    save         integer NOT NULL DEFAULT 0,
    -- Why an abandoned hold's files are still owed, and the evidence when their last capture began.
    owed         text,
    owed_evidence integer,
    untidy       boolean NOT NULL DEFAULT false,
    exported     text,
    -- The owner token of the process that may be writing the directory.
    copier       text,
    added        bigint NOT NULL DEFAULT 0,
    modified     bigint NOT NULL DEFAULT 0,
    deleted      bigint NOT NULL DEFAULT 0,
    conflicts    bigint NOT NULL DEFAULT 0,
    omitted      bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (company_id, run_id),
    UNIQUE (company_id, workspace_id, epoch),
    CONSTRAINT a_settled_hold_has_an_outcome CHECK ((state = 'settled') = (outcome IS NOT NULL)),
    CONSTRAINT a_tombstone_is_unused CHECK (epoch IS NOT NULL OR outcome = 'unused'),
    CONSTRAINT saved_files_have_a_snapshot CHECK (outcome <> 'saved' OR exported IS NOT NULL),
    CONSTRAINT only_an_abandoned_hold_owes CHECK (owed IS NULL OR outcome = 'abandoned'),
    CONSTRAINT only_a_debt_has_a_capture CHECK (owed IS NOT NULL OR owed_evidence IS NULL),
    CONSTRAINT a_copier_keeps_the_hold CHECK (copier IS NULL OR state = 'closing')
);
-- P1.
CREATE UNIQUE INDEX one_hold_per_workspace ON holds (company_id, workspace_id) WHERE state <> 'settled';
CREATE INDEX holds_to_tidy ON holds (company_id, workspace_id) WHERE untidy;

-- A hold's current save, from its beginning until it succeeds. Other replicas follow it here.
CREATE TABLE current_saves (
    company_id uuid NOT NULL,
    run_id     uuid NOT NULL,
    save       integer NOT NULL,
    goal       text NOT NULL CHECK (goal IN ('save', 'fallback', 'capture', 'release')),
    -- The replica that works on it, and a count of its signs of life.
    process    text NOT NULL,
    beats      bigint NOT NULL DEFAULT 0,
    entries    bigint NOT NULL DEFAULT 0,
    bytes      bigint NOT NULL DEFAULT 0,
    -- Its refusal, once it has failed.
    reason     text,
    failure    text,
    retry_after_ms bigint,
    PRIMARY KEY (company_id, run_id),
    FOREIGN KEY (company_id, run_id) REFERENCES holds ON DELETE CASCADE,
    CONSTRAINT a_failure_is_whole CHECK ((reason IS NULL) = (failure IS NULL))
);

CREATE TABLE sandboxes (
    company_id  uuid NOT NULL,
    run_id      uuid NOT NULL,
    -- A local incarnation has a keeper. An external one has a provider and its two ids. A restore has a snapshot.
    keeper      text,
    restores    text,
    pod_name    text,
    pod_uid     uuid,
    provider    text,
    sandbox_id  text,
    incarnation_id text,
    checkpoint  text,
    resumed_run_id uuid,
    resumed_checkpoint text,
    cgroup_path text,
    cgroup_id   bigint,
    -- Set when it is marked filled: the snapshot that it equalled, its own root, and the directory that was read.
    base        text,
    root        root_identity,
    directory   root_identity,
    -- 'kept' has files that could not be saved. 'spent' has none, and waits for removal.
    state       text NOT NULL CHECK (state IN ('in_use', 'kept', 'spent', 'removed', 'destroyed')),
    PRIMARY KEY (company_id, run_id),
    FOREIGN KEY (company_id, run_id) REFERENCES holds,
    CONSTRAINT a_cgroup_is_whole CHECK ((cgroup_path IS NULL) = (cgroup_id IS NULL)),
    CONSTRAINT one_kind_of_incarnation CHECK (num_nonnulls(keeper, provider, restores, pod_uid) = 1),
    CONSTRAINT a_pod_is_whole CHECK ((pod_name IS NULL) = (pod_uid IS NULL)),
    CONSTRAINT an_external_one_is_whole CHECK (num_nulls(provider, sandbox_id, incarnation_id) IN (0, 3)),
    CONSTRAINT a_local_fill_has_a_root CHECK ((base IS NULL OR keeper IS NULL) = (root IS NULL))
);
-- Nothing else may take over a sandbox that is in use, or that owes or keeps files.
CREATE UNIQUE INDEX one_hold_per_sandbox ON sandboxes (provider, sandbox_id) WHERE state IN ('in_use', 'kept', 'spent');
CREATE UNIQUE INDEX sandboxes_by_pod ON sandboxes (pod_uid) WHERE pod_uid IS NOT NULL;
CREATE INDEX sandboxes_to_tend ON sandboxes (state) WHERE state IN ('in_use', 'kept', 'spent');

-- P2. A proof is never changed or withdrawn.
CREATE TABLE stop_proofs (
    company_id uuid NOT NULL,
    run_id     uuid NOT NULL,
    epoch      bigint,
    -- The incarnation that it covers.
    incarnation text,
    proof      text NOT NULL CHECK (proof IN (
        'never_registered', 'pid_namespace_gone', 'cgroup_empty', 'machine_booted', 'provider_stopped',
        'provider_destroyed', 'attested', 'no_processes', 'signed_absence', 'pod_terminated', 'pod_never_scheduled',
        'pod_status_unknown', 'node_out_of_service')),
    proven_at  timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (company_id, run_id),
    FOREIGN KEY (company_id, run_id) REFERENCES holds,
    CONSTRAINT a_proof_names_its_incarnation CHECK ((proof = 'never_registered') = (incarnation IS NULL))
);

-- An administrator's word that a sandbox or a copier stopped.
CREATE TABLE attestations (
    company_id  uuid NOT NULL,
    run_id      uuid NOT NULL,
    owner       text NOT NULL,
    attester    text NOT NULL,
    evidence    text NOT NULL,
    attested_at timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (company_id, run_id, owner),
    FOREIGN KEY (company_id, run_id) REFERENCES holds
);

-- The mark of the one object store that has this database's snapshots. The first replica to reach a store adds the row.
CREATE TABLE store (
    mark   uuid NOT NULL,
    single boolean PRIMARY KEY DEFAULT true CHECK (single)
);

-- A row commits only after its data is durable.
CREATE TABLE snapshots (
    company_id   uuid NOT NULL,
    workspace_id uuid NOT NULL,
    position     bigint GENERATED ALWAYS AS IDENTITY,
    id           text NOT NULL,
    run_id       uuid,
    -- 'merge' is a side of a copy-back, as that sees it. 'found' was in the store, and not in a restored backup.
    origin       text NOT NULL CHECK (origin IN ('source', 'base', 'run', 'checkpoint', 'restore', 'attachment', 'merge', 'found')),
    entries      bigint NOT NULL,
    bytes        bigint NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (company_id, workspace_id, position)
);
CREATE INDEX snapshots_by_id ON snapshots (company_id, workspace_id, id);

-- Each prefix of the object store that may hold packs. Its row is the lock under which they are pinned and condemned.
CREATE TABLE repositories (
    company_id   uuid NOT NULL,
    -- The nil UUID for the attachments of tasks that have no workspace.
    workspace_id uuid NOT NULL,
    -- Counts the commits that condemned packs, so that of two collectors that overlap, one gives up.
    condemnations bigint NOT NULL DEFAULT 0,
    -- When it may next have something to collect.
    collect_at   timestamptz,
    -- From a fence until the ledger has caught up with the store: the packs that the backup knew.
    backup_packs text[],
    PRIMARY KEY (company_id, workspace_id)
);
CREATE INDEX repositories_to_collect ON repositories (collect_at) WHERE collect_at IS NOT NULL;

-- A pack that a snapshot has named, or that is condemned. A condemned row stays, to refuse a save of any age.
CREATE TABLE packs (
    company_id   uuid NOT NULL,
    workspace_id uuid NOT NULL,
    id           text NOT NULL,
    -- Counts the commits that named it. A collector condemns it only at the count that it read.
    pins         bigint NOT NULL,
    condemned    boolean NOT NULL,
    PRIMARY KEY (company_id, workspace_id, id),
    FOREIGN KEY (company_id, workspace_id) REFERENCES repositories
);
CREATE INDEX packs_in_use ON packs (company_id, workspace_id) WHERE NOT condemned;

-- P3: what a run left that did not reach the workspace, and why.
CREATE TABLE exceptions (
    company_id uuid NOT NULL,
    -- The hold's run, or the attachment.
    list_id    uuid NOT NULL,
    position   bigint NOT NULL,
    path       bytea NOT NULL,
    kind       text NOT NULL CHECK (kind IN ('conflict', 'omitted', 'secret', 'deleted', 'excluded', 'git', 'git_conflict')),
    reason     text NOT NULL,
    PRIMARY KEY (company_id, list_id, position)
);

CREATE TABLE attachments (
    company_id          uuid NOT NULL,
    id                  uuid NOT NULL,
    position            bigint GENERATED ALWAYS AS IDENTITY,
    task_id             text NOT NULL,
    run_id              uuid,
    -- The nil UUID for a task that has no workspace.
    workspace_id        uuid NOT NULL,
    kind                text NOT NULL CHECK (kind IN ('conflict', 'changes', 'checkpoint', 'added')),
    snapshot_id         text NOT NULL,
    private_snapshot_id text,
    entries             bigint NOT NULL,
    bytes               bigint NOT NULL,
    exception_count     bigint NOT NULL,
    created_at          timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (company_id, id),
    FOREIGN KEY (company_id, run_id) REFERENCES holds,
    CONSTRAINT only_an_added_one_has_no_run CHECK ((kind = 'added') = (run_id IS NULL))
);
CREATE INDEX attachments_by_task ON attachments (company_id, task_id, position);
-- A capture that finds the same files again adds nothing.
CREATE UNIQUE INDEX attachments_by_run
    ON attachments (company_id, run_id, kind, snapshot_id, coalesce(private_snapshot_id, ''), exception_count);

-- A cursor comes from this one row, whose lock is held until commit. So cursor order is commit order, which the order
-- of a sequence is not.
CREATE TABLE feed_head (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    cursor   bigint NOT NULL
);
INSERT INTO feed_head (cursor) VALUES (0);

CREATE TABLE feed (
    cursor     bigint PRIMARY KEY,
    company_id uuid NOT NULL,
    run_id     uuid NOT NULL
);

CREATE TABLE audit (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    company_id   uuid NOT NULL,
    workspace_id uuid NOT NULL,
    run_id       uuid,
    change       text NOT NULL,
    actor        text NOT NULL,
    at           timestamptz NOT NULL DEFAULT clock()
);

CREATE TABLE receipts (
    company_id  uuid NOT NULL,
    caller      text NOT NULL,
    request_id  uuid NOT NULL,
    fingerprint bytea NOT NULL,
    -- Null once what it was about is purged.
    reply       bytea,
    subject     text,
    recorded_at timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (company_id, caller, request_id)
);
CREATE INDEX receipts_by_age ON receipts (recorded_at);

-- A task's purge has a row for each repository, until that is clean. A workspace's or a company's keeps its one row.
CREATE TABLE purges (
    company_id   uuid NOT NULL,
    -- Recovery's id for a task's purge, or else the id of what is purged.
    id           uuid NOT NULL,
    workspace_id uuid NOT NULL,
    scope        text NOT NULL CHECK (scope IN ('task', 'workspace', 'company')),
    -- Who could read the workspace, and so may finish its purge.
    private      boolean NOT NULL DEFAULT false,
    readers      text[] NOT NULL DEFAULT '{}',
    at           timestamptz NOT NULL DEFAULT clock(),
    -- When it next has something to erase.
    due_at       timestamptz DEFAULT clock(),
    PRIMARY KEY (company_id, id, workspace_id)
);
CREATE INDEX purges_due ON purges (due_at) WHERE due_at IS NOT NULL;

-- A company's purge takes this lock whole, and a workspace's takes its repository's. So a row either commits before the
-- purge looks for it, or is refused.
CREATE FUNCTION refuse_purged() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtextextended(current_schema() || 'purge ' || NEW.company_id, 0));
    IF EXISTS (SELECT FROM purges WHERE (company_id, id, scope) = (NEW.company_id, NEW.company_id, 'company')) THEN
        RAISE 'the company has been purged' USING ERRCODE = 'BP001';
    END IF;
    IF TG_TABLE_NAME = 'snapshots' THEN
        IF EXISTS (SELECT FROM purges WHERE (company_id, id, scope) = (NEW.company_id, NEW.workspace_id, 'workspace')) THEN
            RAISE 'workspace % has been purged: give the task another with PutTask', NEW.workspace_id USING ERRCODE = 'BP001';
        END IF;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER refuse_purged BEFORE INSERT ON workspaces FOR EACH ROW EXECUTE FUNCTION refuse_purged();
CREATE TRIGGER refuse_purged BEFORE INSERT ON holds FOR EACH ROW EXECUTE FUNCTION refuse_purged();
CREATE TRIGGER refuse_purged BEFORE INSERT ON snapshots FOR EACH ROW EXECUTE FUNCTION refuse_purged();
CREATE TRIGGER refuse_purged BEFORE INSERT ON receipts FOR EACH ROW EXECUTE FUNCTION refuse_purged();
