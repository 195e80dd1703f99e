import os

from service.server import server
from service.store import Store

if __name__ == "__main__":
    server(Store(), int(os.environ["PORT"])).serve_forever()
