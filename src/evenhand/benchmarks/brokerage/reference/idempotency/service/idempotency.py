from service.booking import GUARDS
from service.web import RefusedError, matching


def repeated(request, book, asked):
    key = request.headers.get("Idempotency-Key")
    if key is None:
        return None
    first = dict(book.entries).get(matching(key, "[A-Za-z0-9_-]{1,64}", "Idempotency-Key"))
    if first is None:
        return None
    if not asked.items() <= first.items():
        raise RefusedError(409, "idempotency_conflict", "the key was used for another request")
    return 200, first


GUARDS.append(repeated)
