import io

from reidloop_engine.data.ingest import ingest
from tests.support.files import zipped


def site_of(files, **options):
    with ingest(io.BytesIO(files if isinstance(files, bytes) else zipped(files)), **options) as site:
        return site
