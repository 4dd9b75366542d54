"""Where objects lie. Whatever must be deleted together shares a prefix."""

DOMAINS, MODELS, TRANSFERS = "domains/", "models/", "transfers/"
TOP_LEVEL = (DOMAINS, "galleries/", MODELS, TRANSFERS)
STARTER = f"{MODELS}starter-"


def owner_of(key: str) -> str:
    """The id of its site or gallery, if it has one."""
    return key.partition("/")[2].partition("/")[0]


def domain(domain_id: str) -> str:
    return f"{DOMAINS}{domain_id}/"


def upload(domain_id: str, upload_id: str) -> str:
    """The archive, the training images and the checkpoints: all that the purge deletes."""
    return f"{domain(domain_id)}uploads/{upload_id}/"


def evaluation(domain_id: str) -> str:
    return f"{domain(domain_id)}evaluation/"


def memory(domain_id: str) -> str:
    return f"{domain(domain_id)}memory/"


def gallery(gallery_id: str) -> str:
    return f"galleries/{gallery_id}/"


def index(gallery_id: str) -> str:
    return f"{gallery(gallery_id)}index/"


def imported(gallery_id: str, upload_id: str) -> str:
    return f"{gallery(gallery_id)}imports/{upload_id}/"


def transfer(transfer_id: str) -> str:
    return f"{TRANSFERS}{transfer_id}/"
