"""`evenhand certificate`."""

import shlex
from pathlib import Path
from typing import Annotated

from evenhand.cli.options import Text, option
from evenhand.cli.terminal import printable

_NEXT = """\
Wrote {path}, good for {days} days.
Whoever holds it can run code on every machine of the cluster, so guard it like an SSH key.

Copy it to those machines, and start Dask in the folder that holds it:

  dask scheduler --protocol tls --host HEAD {tls} --dashboard-address 127.0.0.1:8787
  dask worker tls://HEAD:8786 --host NODE {tls} --dashboard-address 127.0.0.1:0

Then run with --cluster tls://HEAD:8786{also}."""


def certificate(out: Annotated[Text, option("FILE", "Where to write it, if not in Evenhand's home.")] = None) -> None:
    """Make the certificate that a cluster's machines share."""
    from evenhand.cluster import certificates
    from evenhand.cluster.hooks import require_extra

    require_extra()
    path = Path(out).expanduser().absolute() if out else certificates.usual_path()
    certificates.write(path)
    name = shlex.quote(path.name)
    tls = f"--tls-ca-file {name} --tls-cert {name}"
    also = f", and {certificates.VARIABLE}={shlex.quote(str(path))}" if path != certificates.usual_path() else ""
    print(printable(_NEXT.format(path=path, days=certificates.DAYS, tls=tls, also=also)))
