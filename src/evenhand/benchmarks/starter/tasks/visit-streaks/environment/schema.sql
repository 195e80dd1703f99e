-- `at` is a time in UTC, such as '2030-01-31 23:59:59'.
CREATE TABLE visits (person TEXT NOT NULL, at TEXT NOT NULL);
