#!/usr/bin/env bash
set -eu
cat > streaks.sql <<'END'
WITH days AS (
    -- 1999-12-27 was a Monday.
    SELECT DISTINCT person, date(at) AS day, CAST(julianday(date(at)) - julianday('1999-12-27') AS INTEGER) AS n
    FROM visits
), marked AS (
    SELECT person, day, n / 7 * 5 + n % 7 - row_number() OVER (PARTITION BY person ORDER BY day) AS streak
    FROM days WHERE n % 7 < 5
), ranked AS (
    SELECT person, min(day) AS first_day, max(day) AS last_day, count(*) AS days,
        row_number() OVER (PARTITION BY person ORDER BY count(*) DESC, min(day) DESC) AS place
    FROM marked GROUP BY person, streak
)
SELECT person, first_day, last_day, days FROM ranked WHERE place = 1 ORDER BY days DESC, person;
END
