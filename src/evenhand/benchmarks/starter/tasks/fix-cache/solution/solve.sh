#!/usr/bin/env bash
set -eu
cat > cache.py <<'END'
from collections import OrderedDict


class Cache:
    def __init__(self, capacity, ttl, clock):
        self.capacity, self.ttl, self.clock = capacity, ttl, clock
        self.entries = OrderedDict()

    def expire(self):
        now = self.clock()
        for key in [key for key, (_, expires) in self.entries.items() if now >= expires]:
            del self.entries[key]

    def put(self, key, value):
        self.expire()
        self.entries[key] = (value, self.clock() + self.ttl)
        self.entries.move_to_end(key)
        if len(self.entries) > self.capacity:
            self.entries.popitem(last=False)

    def get(self, key, default=None):
        self.expire()
        if key not in self.entries:
            return default
        self.entries.move_to_end(key)
        return self.entries[key][0]

    def __len__(self):
        self.expire()
        return len(self.entries)
END
