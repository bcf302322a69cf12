-- The only clock that decisions read. Tests replace this function to steer time.
CREATE FUNCTION clock() RETURNS timestamptz LANGUAGE sql AS 'SELECT clock_timestamp()';

CREATE TABLE companies (
    id               uuid PRIMARY KEY,
    give_up_after_ms bigint
);

-- A task's row is the lock for its runs, saves, continuations and actions.
CREATE TABLE tasks (
    company_id            uuid NOT NULL,
    id                    text NOT NULL,
    -- A UUID that grows with time. A counter in page tokens would show one company how busy the others are.
    position              uuid NOT NULL,
    version               bigint NOT NULL DEFAULT 0,
    title                 text NOT NULL DEFAULT '',
    status                text NOT NULL DEFAULT 'todo'
        CHECK (status IN ('backlog', 'todo', 'in_progress', 'in_review', 'blocked', 'done', 'cancelled')),
    agent_id              text,
    workspace_id          uuid,
    pool                  text NOT NULL DEFAULT '',
    retry_continuations   integer,
    retry_delay_ms        bigint,
    time_limit_ms         bigint,
    responsible_person    text,
    parent_id             text,
    private               boolean NOT NULL DEFAULT false,
    grantees              text[] NOT NULL DEFAULT '{}',
    stopped               boolean NOT NULL DEFAULT false,
    latest_run_id         uuid,
    episode_used          integer,
    episode_allowed       integer,
    episode_repairs       integer,
    PRIMARY KEY (company_id, id),
    FOREIGN KEY (company_id, parent_id) REFERENCES tasks,
    CONSTRAINT an_episode_is_whole CHECK (num_nulls(episode_used, episode_allowed, episode_repairs) IN (0, 3)),
    CONSTRAINT an_episode_keeps_its_budget CHECK (episode_used <= episode_allowed)
);
CREATE INDEX tasks_in_order ON tasks (company_id, position);
CREATE INDEX tasks_by_parent ON tasks (company_id, parent_id) WHERE parent_id IS NOT NULL;

CREATE TABLE continuations (
    company_id           uuid NOT NULL,
    id                   uuid NOT NULL,
    task_id              text NOT NULL,
    agent_id             text NOT NULL,
    cause                text NOT NULL
        CHECK (cause IN ('requested', 'failed_run', 'repair', 'unsaved_result', 'retry', 'reconstruction')),
    source_run_id        uuid,
    attempt              integer NOT NULL CHECK (attempt > 0),
    queued_at            timestamptz NOT NULL,
    not_before           timestamptz NOT NULL,
    floor_at             timestamptz NOT NULL,
    given_attachment_ids uuid[] NOT NULL,
    overlap_workspace_id uuid,
    state                text NOT NULL CHECK (state IN ('waiting', 'offered', 'consumed', 'withdrawn')),
    wait_reason          text CHECK (wait_reason IN ('delay', 'save', 'workspace', 'overlap')),
    turn_until           timestamptz,
    -- The workspace in whose line it stands: while it waits for it, and while it has the turn.
    line_workspace_id    uuid,
    pool                 text NOT NULL,
    -- Delivery belongs to the claim streams, and is no part of the task's state.
    delivered_to         uuid,
    redeliver_at         timestamptz,
    PRIMARY KEY (company_id, id),
    FOREIGN KEY (company_id, task_id) REFERENCES tasks,
    CONSTRAINT a_wait_has_a_reason CHECK ((state = 'waiting') = (wait_reason IS NOT NULL)),
    CONSTRAINT only_an_offer_has_a_turn CHECK (turn_until IS NULL OR state = 'offered'),
    CONSTRAINT an_automatic_one_has_a_source CHECK (cause IN ('requested', 'retry') OR source_run_id IS NOT NULL)
);
CREATE UNIQUE INDEX one_open_continuation_per_task ON continuations (company_id, task_id)
    WHERE state IN ('waiting', 'offered');
-- P5: one cause admits at most one continuation.
CREATE UNIQUE INDEX one_continuation_per_cause ON continuations (company_id, source_run_id)
    WHERE cause IN ('failed_run', 'repair', 'unsaved_result', 'reconstruction');
CREATE INDEX continuations_in_line ON continuations (company_id, line_workspace_id, (turn_until IS NULL), queued_at, id)
    WHERE line_workspace_id IS NOT NULL;
CREATE INDEX continuations_overlapped ON continuations (company_id, overlap_workspace_id) WHERE wait_reason = 'overlap';
CREATE INDEX continuations_offered ON continuations (company_id, pool, queued_at) WHERE state = 'offered';

CREATE TABLE runs (
    company_id      uuid NOT NULL,
    id              uuid NOT NULL,
    task_id         text NOT NULL,
    agent_id        text NOT NULL,
    attempt         integer NOT NULL,
    continuation_id uuid NOT NULL,
    is_repair       boolean NOT NULL,
    workspace_id    uuid,
    epoch           bigint,
    started_at      timestamptz NOT NULL,
    limit_at        timestamptz,
    state           text NOT NULL CHECK (state IN ('starting', 'running', 'ended', 'undone')),
    -- While starting, the start's deadline. While running, when silence makes it lost.
    lease_until     timestamptz,
    ended_at        timestamptz,
    ending          text CHECK (ending IN (
        'result', 'no_next_step', 'lost', 'transient', 'unclassified', 'time_limit', 'configuration',
        'workspace_validation', 'unknown_outcome', 'stopped')),
    ending_text     text,
    next_step       text CHECK (next_step IN ('done', 'blocked', 'in_review')),
    result_state    text CHECK (result_state IN ('accepted', 'committed', 'superseded', 'handed_over')),
    -- From admission until the hold is settled.
    holding         boolean NOT NULL,
    -- While it is live or owes a save. Only these runs are loaded, so history costs nothing.
    unsettled       boolean NOT NULL,
    -- What its token has written to other tasks.
    other_writes    integer NOT NULL DEFAULT 0 CHECK (other_writes <= 20),
    PRIMARY KEY (company_id, id),
    FOREIGN KEY (company_id, task_id) REFERENCES tasks,
    FOREIGN KEY (company_id, continuation_id) REFERENCES continuations,
    CONSTRAINT a_live_run_has_a_lease CHECK ((state IN ('starting', 'running')) = (lease_until IS NOT NULL)),
    CONSTRAINT an_ending_is_whole CHECK (num_nulls(ended_at, ending, ending_text) = CASE state WHEN 'ended' THEN 0 ELSE 3 END),
    CONSTRAINT a_result_is_whole CHECK (num_nulls(next_step, result_state) = CASE ending WHEN 'result' THEN 0 ELSE 2 END),
    CONSTRAINT a_result_commits_after_its_files CHECK (NOT (holding AND result_state = 'committed'))
);
CREATE UNIQUE INDEX one_live_run_per_task ON runs (company_id, task_id) WHERE state IN ('starting', 'running');
-- P1, as recovery sees it. The workspace service has the hold itself.
CREATE UNIQUE INDEX one_holder_per_workspace ON runs (company_id, workspace_id) WHERE holding;
CREATE UNIQUE INDEX a_continuation_is_consumed_once ON runs (company_id, continuation_id) WHERE state <> 'undone';
CREATE INDEX runs_unsettled ON runs (company_id, task_id) WHERE unsettled;

CREATE TABLE saves (
    company_id       uuid NOT NULL,
    run_id           uuid NOT NULL,
    state            text NOT NULL
        CHECK (state IN ('scheduled', 'running', 'awaiting_evidence', 'exhausted', 'complete', 'owed', 'lost')),
    goal             text NOT NULL CHECK (goal IN ('save', 'fallback', 'capture', 'release')),
    opened_at        timestamptz NOT NULL,
    rearms           integer NOT NULL DEFAULT 0,
    rearmed_at       timestamptz,
    leases_end       timestamptz NOT NULL,
    floor_at         timestamptz NOT NULL,
    evidence         integer NOT NULL DEFAULT 0,
    evidence_tried   integer NOT NULL DEFAULT 0,
    generation       integer NOT NULL CHECK (generation > 0),
    revision         bigint NOT NULL,
    attempts         integer NOT NULL,
    takeovers        integer NOT NULL,
    -- While running, the end of the worker's lease. While waiting, the next attempt.
    due_at           timestamptz,
    first_failure_at timestamptz,
    failure          text CHECK (failure IN ('transient', 'unanswered', 'unproven', 'refused')),
    failure_text     text,
    proof            text,
    outcome          text,
    snapshot_id      text,
    added            bigint NOT NULL,
    modified         bigint NOT NULL,
    deleted          bigint NOT NULL,
    conflicts        bigint NOT NULL,
    omitted          bigint NOT NULL,
    attachment_ids   uuid[] NOT NULL,
    PRIMARY KEY (company_id, run_id),
    FOREIGN KEY (company_id, run_id) REFERENCES runs,
    CONSTRAINT an_active_save_is_due CHECK ((state IN ('complete', 'owed', 'lost')) = (due_at IS NULL)),
    CONSTRAINT a_failure_is_whole CHECK ((failure IS NULL) = (failure_text IS NULL)),
    -- P4.
    CONSTRAINT an_unsettled_hold_has_a_due_time CHECK (outcome IS NOT NULL OR due_at IS NOT NULL),
    -- P2.
    CONSTRAINT saved_files_have_a_proof CHECK (outcome <> 'saved' OR proof IS NOT NULL)
);

CREATE TABLE actions (
    company_id      uuid NOT NULL,
    id              uuid NOT NULL,
    task_id         text NOT NULL,
    run_id          uuid NOT NULL,
    kind            text NOT NULL CHECK (kind IN (
        'save', 'failed_run', 'no_next_step', 'unknown_outcome', 'configuration', 'workspace_validation')),
    evidence        text NOT NULL,
    owner           text NOT NULL CHECK (owner IN ('system', 'board')),
    return_agent_id text NOT NULL,
    opened_at       timestamptz NOT NULL,
    outcome         text CHECK (outcome IN ('recovered', 'retired', 'attached', 'lost', 'repaired', 'retried')),
    PRIMARY KEY (company_id, id),
    FOREIGN KEY (company_id, run_id) REFERENCES runs,
    CONSTRAINT an_owed_save_is_never_retired CHECK (NOT (kind = 'save' AND outcome = 'retired'))
);
CREATE INDEX actions_by_task ON actions (company_id, task_id, id);
CREATE INDEX actions_open ON actions (company_id, id) WHERE outcome IS NULL;
CREATE UNIQUE INDEX one_open_action_per_episode ON actions (company_id, task_id) WHERE outcome IS NULL AND kind <> 'save';
CREATE INDEX actions_open_by_task ON actions (company_id, task_id) WHERE outcome IS NULL;

-- When each task next needs the worker. This one table answers both "when to wake" and "what to take".
CREATE TABLE agenda (
    company_id uuid NOT NULL,
    task_id    text NOT NULL,
    -- 0: a save, which needs a slot. 1: a decision. 2: clean-up, which needs a slot that no save wants.
    lane       smallint NOT NULL,
    due_at     timestamptz NOT NULL,
    -- The span of the request that caused the work.
    trace      text,
    PRIMARY KEY (company_id, task_id, lane)
);
CREATE INDEX agenda_by_time ON agenda (lane, due_at);
CREATE INDEX agenda_by_company ON agenda (company_id, lane, due_at);

-- The audit trail.
CREATE TABLE events (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    company_id uuid NOT NULL,
    task_id    text,
    run_id     uuid,
    kind       text NOT NULL,
    actor      text NOT NULL,
    note       text NOT NULL,
    at         timestamptz NOT NULL
);
CREATE INDEX events_by_task ON events (company_id, task_id, id);

CREATE TABLE receipts (
    company_id  uuid NOT NULL,
    caller      text NOT NULL,
    request_id  uuid NOT NULL,
    fingerprint bytea NOT NULL,
    reply       bytea NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (company_id, caller, request_id)
);
CREATE INDEX receipts_by_age ON receipts (recorded_at);

-- How far recovery has followed the workspace service's feed.
CREATE TABLE feed_cursor (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    cursor   bigint NOT NULL
);
INSERT INTO feed_cursor (cursor) VALUES (0);
