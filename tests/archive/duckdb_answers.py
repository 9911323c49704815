"""Prints the uids that DuckDB finds for each condition on standard input."""

import json
import sys

import duckdb

database = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
database.execute("CREATE TABLE tasks AS FROM read_json(?)", [sys.argv[1]])
for condition in sys.stdin:
    rows = database.execute(
        f"""
        SELECT replace(uid::VARCHAR, '-', '') AS uid_text FROM tasks WHERE {condition}
        QUALIFY row_number() OVER (PARTITION BY uid ORDER BY close_time DESC) = 1
        ORDER BY close_time DESC, uid_text DESC
        """
    ).fetchall()
    print(json.dumps([uid for (uid,) in rows]))
