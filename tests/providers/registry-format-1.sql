-- A registry as format 1 wrote it, after its user removed most rows, added one and marked it. Never edit this file.
PRAGMA user_version = 1;
CREATE TABLE providers (name TEXT PRIMARY KEY, settings TEXT NOT NULL, is_default INTEGER NOT NULL DEFAULT 0);
INSERT INTO providers VALUES ('openai', '{"urls":{"chat":"https://api.openai.com/v1"},"key_env":"OPENAI_API_KEY","limit_field":"max_completion_tokens","price_list":"openai"}', 0);
INSERT INTO providers VALUES ('lab', '{"urls":{"messages":"http://localhost:9000/a/v1","chat":"http://localhost:9000/v1"},"local":true}', 1);
