#!/usr/bin/env bash
set -eu
cat > totals.sql <<'END'
SELECT c.name AS name, count(o.id) AS orders, coalesce(sum(o.cents), 0) AS cents
FROM customers AS c LEFT JOIN orders AS o ON o.customer_id = c.id AND o.status = 'paid'
GROUP BY c.id
ORDER BY 3 DESC, 1, c.id;
END
