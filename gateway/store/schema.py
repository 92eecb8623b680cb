"""The store's tables, as numbered migrations. A released migration never changes: add one."""

import time

import structlog

from gateway.settings.base import SettingsError
from gateway.store.database import Database, Transaction, select
from gateway.store.earlier_records import chain_earlier_rows
from gateway.store.feedback import keep_totals

log = structlog.get_logger()

_SCHEMA_LOCK = 0x746F6F6C01
_WITH_AUDIT = 4
"""The format that needs steps which are not plain SQL for both databases."""
_IN_USE = (
    "a gateway of an earlier release is using the store, which this release must migrate. Nothing was changed. "
    "Stop every earlier gateway (on Kubernetes, scale the Deployment to 0), back up the store, and start this one again"
)
# A replica of 0.1.0 that was cut off during the migration may come back, and would send writes with no audit record.
# It gives this application name, but not the setting that today's connections make. Other clients are left alone.
_FENCE = (
    "CREATE FUNCTION refuse_earlier_release() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
    " RAISE object_not_in_prerequisite_state USING MESSAGE = 'a newer Toolway has migrated the store: stop this one';"
    " END $$",
    *(
        f"CREATE TRIGGER refuse_earlier_release BEFORE INSERT OR UPDATE OR DELETE ON {table} FOR EACH STATEMENT"
        " WHEN (current_setting('application_name') = 'toolway'"
        " AND current_setting('toolway.keeps_audit', true) IS DISTINCT FROM 'on')"
        " EXECUTE FUNCTION refuse_earlier_release()"
        for table in ("conversations", "executions")
    ),
)
MIGRATIONS = (
    """
    CREATE TABLE conversations (
        key TEXT PRIMARY KEY,
        tenant TEXT NOT NULL,
        owner TEXT NOT NULL,
        id TEXT NOT NULL,
        agent TEXT,
        title TEXT NOT NULL,
        state TEXT NOT NULL,
        seq INTEGER NOT NULL,
        updated_at DOUBLE PRECISION NOT NULL,
        lease TEXT NOT NULL,
        lease_until DOUBLE PRECISION,
        cancelled INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX conversations_of_owner ON conversations (tenant, owner, updated_at);
    CREATE INDEX conversations_by_age ON conversations (updated_at);
    CREATE INDEX conversations_running ON conversations (lease_until) WHERE lease_until IS NOT NULL;
    CREATE TABLE events (
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        at DOUBLE PRECISION NOT NULL,
        data TEXT NOT NULL,
        PRIMARY KEY (conversation, seq)
    );
    CREATE TABLE snapshots (
        conversation TEXT PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        format INTEGER NOT NULL,
        data TEXT NOT NULL
    );
    CREATE TABLE approvals (
        call TEXT PRIMARY KEY,
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        tenant TEXT NOT NULL,
        only_for TEXT,
        waits_until DOUBLE PRECISION,
        data TEXT NOT NULL
    );
    CREATE INDEX approvals_of_conversation ON approvals (conversation);
    CREATE INDEX approvals_waiting ON approvals (tenant, waits_until) WHERE waits_until IS NOT NULL;
    CREATE TABLE requests (
        key TEXT PRIMARY KEY,
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        after_seq INTEGER NOT NULL,
        digest TEXT NOT NULL
    );
    CREATE INDEX requests_of_conversation ON requests (conversation);
    CREATE TABLE aliases (
        alias TEXT PRIMARY KEY,
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        value TEXT NOT NULL
    );
    CREATE INDEX aliases_of_conversation ON aliases (conversation);
    CREATE TABLE results (
        call TEXT PRIMARY KEY,
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        data TEXT NOT NULL
    );
    CREATE INDEX results_of_conversation ON results (conversation, seq);
    CREATE TABLE feedback (
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        tenant TEXT NOT NULL,
        agent TEXT NOT NULL,
        version TEXT NOT NULL,
        good INTEGER NOT NULL,
        comment TEXT,
        at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (conversation, seq)
    );
    CREATE TABLE executions (
        call TEXT PRIMARY KEY,
        at DOUBLE PRECISION NOT NULL,
        trace TEXT NOT NULL,
        tenant TEXT NOT NULL,
        caller TEXT NOT NULL,
        agent TEXT,
        door TEXT NOT NULL,
        conversation TEXT,
        tool TEXT NOT NULL,
        input TEXT,
        input_sha256 TEXT NOT NULL,
        output TEXT,
        output_cut INTEGER NOT NULL,
        outcome TEXT NOT NULL,
        status INTEGER,
        duration_ms DOUBLE PRECISION NOT NULL,
        repairs TEXT,
        approver TEXT,
        error TEXT,
        fingerprint TEXT
    );
    CREATE INDEX executions_by_time ON executions (at);
    CREATE INDEX executions_of_trace ON executions (trace);
    CREATE INDEX executions_of_conversation ON executions (conversation) WHERE conversation IS NOT NULL;
    CREATE TABLE browser_tokens (
        digest TEXT PRIMARY KEY,
        caller TEXT NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL
    );
    CREATE TABLE changes (
        at DOUBLE PRECISION NOT NULL,
        kind TEXT NOT NULL,
        subject TEXT NOT NULL,
        digest TEXT NOT NULL,
        source TEXT NOT NULL,
        detail TEXT NOT NULL
    );
    CREATE INDEX changes_of_subject ON changes (kind, subject, at)
    """,
    """
    CREATE TABLE files (
        id TEXT PRIMARY KEY,
        tenant TEXT NOT NULL,
        owner TEXT NOT NULL,
        name TEXT NOT NULL,
        type TEXT NOT NULL,
        size BIGINT NOT NULL,
        sha256 TEXT NOT NULL,
        charset TEXT,
        in_table INTEGER NOT NULL,
        state TEXT NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL
    );
    CREATE TABLE file_uses (
        file TEXT NOT NULL REFERENCES files ON DELETE CASCADE,
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        PRIMARY KEY (file, conversation)
    );
    CREATE INDEX file_uses_of_conversation ON file_uses (conversation);
    CREATE TABLE file_chunks (
        file TEXT NOT NULL REFERENCES files ON DELETE CASCADE,
        number INTEGER NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (file, number)
    )
    """,
    """
    ALTER TABLE approvals ADD COLUMN plan TEXT;
    ALTER TABLE approvals ADD COLUMN changed_at DOUBLE PRECISION NOT NULL DEFAULT 0;
    CREATE INDEX approvals_of_plan ON approvals (plan) WHERE plan IS NOT NULL;
    CREATE INDEX approvals_by_change ON approvals (tenant, changed_at);
    CREATE TABLE branches (
        conversation TEXT PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
        parent TEXT NOT NULL,
        stage TEXT NOT NULL
    );
    CREATE INDEX branches_of_parent ON branches (parent);
    CREATE INDEX branches_ended ON branches (parent) WHERE stage = 'ended';
    CREATE TABLE tallies (
        call TEXT PRIMARY KEY,
        account TEXT NOT NULL,
        amounts TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL,
        keep_until DOUBLE PRECISION NOT NULL
    );
    CREATE INDEX tallies_of_account ON tallies (account, at);
    CREATE INDEX tallies_by_age ON tallies (keep_until);
    CREATE TABLE outbox (
        id TEXT NOT NULL,
        receiver TEXT NOT NULL,
        body TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL,
        due DOUBLE PRECISION NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0,
        error TEXT,
        PRIMARY KEY (id, receiver)
    );
    CREATE INDEX outbox_due ON outbox (receiver, due)
    """,
    """
    -- What is remembered of each user
    CREATE TABLE user_memory (
        id TEXT PRIMARY KEY,
        tenant TEXT NOT NULL,
        owner TEXT NOT NULL,
        text TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL
    );
    CREATE INDEX user_memory_of_owner ON user_memory (tenant, owner);

    -- Usage, and its totals by span of time
    CREATE TABLE model_requests (
        id TEXT PRIMARY KEY,
        at_ms BIGINT NOT NULL,
        trace TEXT NOT NULL,
        outcome TEXT NOT NULL,
        tenant TEXT NOT NULL,
        caller TEXT NOT NULL,
        agent TEXT NOT NULL,
        model TEXT NOT NULL,
        purpose TEXT NOT NULL,
        calls BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL,
        cached_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        cost_micros BIGINT NOT NULL,
        cost_rest BIGINT NOT NULL,
        estimated BIGINT NOT NULL,
        unpriced BIGINT NOT NULL,
        rolled_up INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX model_requests_by_time ON model_requests (at_ms);
    CREATE INDEX model_requests_waiting ON model_requests (tenant, caller) WHERE rolled_up = 0;
    CREATE TABLE user_usage (
        span BIGINT NOT NULL,
        at_ms BIGINT NOT NULL,
        tenant TEXT NOT NULL,
        caller TEXT NOT NULL,
        agent TEXT NOT NULL,
        model TEXT NOT NULL,
        purpose TEXT NOT NULL,
        calls BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL,
        cached_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        cost_micros BIGINT NOT NULL,
        cost_rest BIGINT NOT NULL,
        estimated BIGINT NOT NULL,
        unpriced BIGINT NOT NULL,
        PRIMARY KEY (span, at_ms, tenant, caller, agent, model, purpose)
    );
    CREATE INDEX user_usage_of_user ON user_usage (tenant, caller, span, at_ms);
    CREATE TABLE tenant_usage (
        span BIGINT NOT NULL,
        at_ms BIGINT NOT NULL,
        tenant TEXT NOT NULL,
        agent TEXT NOT NULL,
        model TEXT NOT NULL,
        purpose TEXT NOT NULL,
        calls BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL,
        cached_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        cost_micros BIGINT NOT NULL,
        cost_rest BIGINT NOT NULL,
        estimated BIGINT NOT NULL,
        unpriced BIGINT NOT NULL,
        PRIMARY KEY (span, at_ms, tenant, agent, model, purpose)
    );
    CREATE INDEX tenant_usage_of_tenant ON tenant_usage (tenant, span, at_ms);

    -- The audit, and an index for each filter of the log
    ALTER TABLE executions ADD COLUMN kind TEXT NOT NULL DEFAULT 'call';
    ALTER TABLE executions ADD COLUMN credential TEXT;
    ALTER TABLE executions ADD COLUMN key TEXT;
    ALTER TABLE executions ADD COLUMN parent TEXT;
    ALTER TABLE executions ADD COLUMN plan TEXT;
    ALTER TABLE executions ADD COLUMN decided_via TEXT;
    ALTER TABLE executions ADD COLUMN reason TEXT;
    ALTER TABLE executions ADD COLUMN removed TEXT;
    ALTER TABLE executions ADD COLUMN seq BIGINT;
    ALTER TABLE executions ADD COLUMN previous TEXT;
    ALTER TABLE executions ADD COLUMN seals TEXT;
    ALTER TABLE executions ADD COLUMN hash TEXT;
    CREATE TABLE chains (
        tenant TEXT PRIMARY KEY,
        seq BIGINT NOT NULL DEFAULT 0,
        hash TEXT NOT NULL DEFAULT '',
        anchor_seq BIGINT NOT NULL DEFAULT 0,
        anchor_hash TEXT NOT NULL DEFAULT '',
        start_seq BIGINT NOT NULL DEFAULT 0,
        start_hash TEXT NOT NULL DEFAULT ''
    );
    CREATE UNIQUE INDEX executions_in_chain ON executions (tenant, seq) WHERE seq IS NOT NULL;
    DROP INDEX executions_by_time;
    CREATE INDEX executions_by_time ON executions (at, call);
    CREATE INDEX executions_with_input ON executions (at) WHERE seq IS NOT NULL AND input IS NOT NULL;
    CREATE INDEX executions_with_output ON executions (at) WHERE seq IS NOT NULL AND output IS NOT NULL;
    CREATE INDEX executions_failed ON executions (at) WHERE fingerprint IS NOT NULL;
    CREATE INDEX executions_of_tenant ON executions (tenant, at, call);
    CREATE INDEX executions_failed_of_tenant ON executions (tenant, at) WHERE fingerprint IS NOT NULL;
    CREATE INDEX executions_of_kind ON executions (kind, at);
    CREATE INDEX executions_of_agent ON executions (agent, at) WHERE agent IS NOT NULL;
    CREATE INDEX executions_of_outcome ON executions (outcome, at);
    CREATE INDEX executions_of_tool ON executions (tool, at);
    CREATE INDEX executions_failed_of_tool ON executions (tool, at) WHERE fingerprint IS NOT NULL;
    CREATE INDEX executions_of_approver ON executions (approver, at) WHERE approver IS NOT NULL;
    CREATE INDEX executions_of_fingerprint ON executions (fingerprint, at) WHERE fingerprint IS NOT NULL;
    CREATE INDEX executions_of_caller ON executions (caller, at);
    CREATE INDEX executions_failed_of_caller ON executions (caller, at) WHERE fingerprint IS NOT NULL;
    DROP INDEX executions_of_trace;
    CREATE INDEX executions_of_trace ON executions (trace, at);
    CREATE INDEX executions_of_key ON executions (key, tenant) WHERE key != caller;

    -- Secret arguments of calls that have not ended
    CREATE TABLE secrets (
        call TEXT PRIMARY KEY,
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        data BYTEA NOT NULL
    );
    CREATE INDEX secrets_of_conversation ON secrets (conversation);

    -- The archive, and erasure
    CREATE TABLE archive_objects (
        name TEXT PRIMARY KEY,
        kind TEXT NOT NULL,
        tenant TEXT NOT NULL,
        owner TEXT,
        first_at DOUBLE PRECISION NOT NULL,
        last_at DOUBLE PRECISION NOT NULL,
        first_seq BIGINT NOT NULL,
        items INTEGER NOT NULL,
        sha256 TEXT NOT NULL,
        part_of TEXT,
        expired INTEGER NOT NULL,
        state TEXT NOT NULL
    );
    CREATE INDEX archive_objects_of_owner ON archive_objects (tenant, owner);
    CREATE INDEX archive_objects_by_time ON archive_objects (first_at, name);
    CREATE INDEX archive_objects_parts ON archive_objects (part_of) WHERE part_of IS NOT NULL;
    CREATE INDEX archive_objects_unfinished ON archive_objects (name) WHERE state != 'whole';
    CREATE TABLE archive_names (
        object TEXT NOT NULL REFERENCES archive_objects ON DELETE CASCADE,
        tenant TEXT NOT NULL,
        name TEXT NOT NULL,
        PRIMARY KEY (name, tenant, object)
    );
    CREATE INDEX archive_names_of_object ON archive_names (object);
    CREATE TABLE archive_requests (
        key TEXT PRIMARY KEY,
        object TEXT NOT NULL REFERENCES archive_objects ON DELETE CASCADE
    );
    CREATE INDEX archive_requests_of_object ON archive_requests (object);
    CREATE TABLE archive_state (
        holder TEXT NOT NULL,
        held_until DOUBLE PRECISION NOT NULL DEFAULT 0,
        wanted_until DOUBLE PRECISION NOT NULL DEFAULT 0,
        passed_at DOUBLE PRECISION NOT NULL DEFAULT 0,
        error TEXT
    );
    INSERT INTO archive_state (holder) VALUES ('');
    ALTER TABLE tallies ADD COLUMN tenant TEXT;
    ALTER TABLE tallies ADD COLUMN owner TEXT;
    UPDATE tallies SET
        tenant = (SELECT tenant FROM executions WHERE call = tallies.call),
        owner = (SELECT caller FROM executions WHERE call = tallies.call);
    CREATE TABLE erased (mark TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL);

    -- Shadows and prompt versions
    CREATE TABLE comparisons (
        id TEXT PRIMARY KEY,
        conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        tenant TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL,
        agent TEXT NOT NULL,
        version TEXT NOT NULL,
        candidate TEXT NOT NULL,
        candidate_version TEXT NOT NULL,
        agrees INTEGER NOT NULL,
        data TEXT NOT NULL,
        rating TEXT
    );
    CREATE INDEX comparisons_of_conversation ON comparisons (conversation);
    CREATE INDEX comparisons_of_tenant ON comparisons (tenant, id);
    CREATE TABLE experiment_totals (
        tenant TEXT NOT NULL,
        day INTEGER NOT NULL,
        agent TEXT NOT NULL,
        version TEXT NOT NULL,
        candidate TEXT NOT NULL,
        candidate_version TEXT NOT NULL,
        name TEXT NOT NULL,
        amount BIGINT NOT NULL,
        PRIMARY KEY (tenant, day, agent, version, candidate, candidate_version, name)
    );
    CREATE INDEX feedback_of_tenant ON feedback (tenant, at);

    -- What keeps lists and chores quick in an old store
    CREATE INDEX conversations_of_tenant ON conversations (tenant, updated_at) WHERE agent IS NOT NULL;
    CREATE INDEX conversations_with_agent ON conversations (tenant, owner, agent, updated_at) WHERE agent IS NOT NULL;
    CREATE INDEX approvals_expiring ON approvals (waits_until) WHERE waits_until IS NOT NULL;
    CREATE INDEX approvals_waiting_for ON approvals (tenant, only_for, waits_until, call)
        WHERE waits_until IS NOT NULL;
    CREATE INDEX approvals_decided_for ON approvals (tenant, only_for, changed_at, call) WHERE waits_until IS NULL;
    CREATE INDEX browser_tokens_by_expiry ON browser_tokens (expires_at);
    CREATE INDEX changes_by_time ON changes (at);
    CREATE INDEX outbox_by_age ON outbox (at);
    ALTER TABLE files ADD COLUMN kept_by TEXT REFERENCES conversations ON DELETE SET NULL;
    UPDATE files SET kept_by = (SELECT min(conversation) FROM file_uses WHERE file = files.id) WHERE state = 'whole';
    CREATE INDEX files_kept ON files (kept_by) WHERE kept_by IS NOT NULL;
    CREATE INDEX files_loose ON files (in_table, expires_at) WHERE kept_by IS NULL;
    CREATE INDEX files_of_owner ON files (owner, tenant);
    CREATE INDEX feedback_with_comment ON feedback (tenant, at) WHERE comment IS NOT NULL;
    CREATE INDEX feedback_bad ON feedback (tenant, at) WHERE good = 0;
    CREATE TABLE feedback_totals (
        tenant TEXT NOT NULL,
        day INTEGER NOT NULL,
        agent TEXT NOT NULL,
        version TEXT NOT NULL,
        good INTEGER NOT NULL,
        bad INTEGER NOT NULL,
        PRIMARY KEY (tenant, day, agent, version)
    );
    CREATE TABLE probes (id TEXT PRIMARY KEY, padding BYTEA NOT NULL)
    """,
)


async def is_current(database: Database) -> bool:
    """It only reads, so a command that finds nothing to migrate takes no lock."""
    in_sqlite = "SELECT max(name) FROM sqlite_master WHERE name = 'schema_version'"
    [(table,)] = await select(database, "SELECT to_regclass('schema_version')" if database.shared else in_sqlite)
    return bool(table) and await select(database, "SELECT max(version) FROM schema_version") == [(len(MIGRATIONS),)]


def migrate(database: Database, serving: bool, transaction: Transaction) -> None:
    """Only a gateway that is `serving` logs it, since a command's output may be a program's input."""
    if database.shared:
        # On a starved machine, the usual few seconds between statements would end a long migration again and again.
        transaction.change("SET LOCAL idle_in_transaction_session_timeout = '5min'")
    transaction.lock(_SCHEMA_LOCK)
    transaction.change("CREATE TABLE IF NOT EXISTS schema_version (version INTEGER PRIMARY KEY)")
    [(version,)] = transaction.rows("SELECT coalesce(max(version), 0) FROM schema_version")
    if version > len(MIGRATIONS):
        raise SettingsError(
            f"the store has format {version}, and this Toolway knows only up to {len(MIGRATIONS)}: upgrade it"
        )
    is_upgrade, began = 0 < version < len(MIGRATIONS), time.monotonic()
    if is_upgrade and database.has_other_gateway(transaction):
        raise SettingsError(_IN_USE)
    if is_upgrade and serving:
        log.info("migrating the store, and serving nothing meanwhile", format=version, to=len(MIGRATIONS))
    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        for statement in migration.split(";"):
            transaction.change(statement)
        if number == _WITH_AUDIT:
            keep_totals(transaction, database.shared)
        transaction.change("INSERT INTO schema_version (version) VALUES (?)", number)
    # It comes last, because it writes rows as they now are.
    if is_upgrade and version < _WITH_AUDIT <= len(MIGRATIONS):
        chain_earlier_rows(transaction, database.shared)
        if database.shared:
            for statement in _FENCE:
                transaction.change(statement)
    if is_upgrade and serving:
        log.info("migrated the store", seconds=round(time.monotonic() - began, 1))
