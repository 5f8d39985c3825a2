"""A monitor store of format 1, as today's.

Format 1 has an entry for each file or streamed part, and blobs that hold each entry's state and the labels that it
matched. Entry 0 is the total of the entries marked `in_total`. States stay as they are, since any format can be read.

An entry becomes a file with one segment. That has no recipe, so a file that is still there is read once more, and
its state stays until then. The labels become expired ones, which any that are still in a file override.
"""

_BUNDLE = "(SELECT coalesce(max(id), 0) + 1 FROM entries)"

FROM_FORMAT_1 = (
    """INSERT INTO files
        SELECT id, 'predictions', status, location, size, modified, 0, size, 'sha256:' || digest,
            coalesce(rtrim(rtrim(name, replace(name, '/', '')), '/'), ''), part, 0
        FROM (SELECT *, json_extract(part, '$[4]') AS name FROM entries) WHERE status != 'streamed'""",
    "INSERT INTO streamed SELECT location, json_extract(part, '$[2]') FROM entries WHERE status = 'streamed'",
    f"""INSERT INTO segments (id, file, stop, rows, bundle)
        SELECT id, CASE status WHEN 'streamed' THEN 0 ELSE id END, size, part IS NOT NULL,
            CASE WHEN in_total THEN {_BUNDLE} END
        FROM entries""",
    f"INSERT INTO segments (id, file) SELECT {_BUNDLE}, -1 WHERE EXISTS (SELECT 1 FROM entries WHERE in_total)",
    f"""INSERT INTO states
        SELECT CASE entry WHEN 0 THEN {_BUNDLE} ELSE entry END, data FROM blobs WHERE kind = 'state' ORDER BY rowid""",
    "INSERT INTO chunks (segment, labels) SELECT 0, data FROM blobs WHERE kind = 'labels' ORDER BY entry, rowid",
    "DELETE FROM settings WHERE name = 'run'",
    "DROP TABLE blobs",
    "DROP TABLE entries",
)
