"""The GCS's key-value store, in a dict."""

from raylab_ext.ray_internals.worker import store


class Store:
    def __init__(self, monkeypatch):
        self.values = {}
        monkeypatch.setattr(store, "_client", lambda: self)

    def internal_kv_put(self, key, value, *_):
        self.values[key] = value

    def internal_kv_get(self, key, *_):
        return self.values.get(key)

    def internal_kv_exists(self, key, *_):
        return key in self.values

    def internal_kv_del(self, key, is_prefix, *_):
        for found in self.internal_kv_keys(key) if is_prefix else [key]:
            self.values.pop(found, None)

    def internal_kv_keys(self, prefix, *_):
        return [key for key in list(self.values) if key.startswith(prefix)]

    def internal_kv_multi_get(self, keys, *_):
        return {key: self.values[key] for key in keys}
