sentinel_library(audit base proto)
sentinel_embed(audit audit_schema_1 schema_1.sql)
