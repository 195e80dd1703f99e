from collections import OrderedDict


class Cache:
    def __init__(self, capacity, ttl, clock):
        self.capacity, self.ttl, self.clock = capacity, ttl, clock
        self.entries = OrderedDict()

    def put(self, key, value):
        if len(self.entries) >= self.capacity:
            self.entries.popitem(last=False)
        self.entries[key] = (value, self.clock() + self.ttl)

    def get(self, key, default=None):
        value, expires = self.entries.get(key, (None, 0))
        if not value or self.clock() > expires:
            return default
        return value

    def __len__(self):
        return len(self.entries)
