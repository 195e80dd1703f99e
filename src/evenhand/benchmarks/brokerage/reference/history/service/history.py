from service.web import invalid, matching, route


def parameter(request, name, default, least, most):
    value = int(matching(request.query.get(name, default), "[0-9]{1,10}", name))
    if not least <= value <= most:
        raise invalid(name)
    return value


@route("GET", "/accounts/{id}/transactions")
def page(request, book):
    after, limit = parameter(request, "after", "0", 0, 10**9), parameter(request, "limit", "20", 1, 100)
    rest = book.transactions[after:]
    return 200, {"items": rest[:limit], "next_after": after + limit if len(rest) > limit else None}
