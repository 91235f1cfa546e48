"""JSON-RPC messages, as objects for `wire.encode`."""

from .wire import Json

METHOD_NOT_FOUND = -32601


def request(request_id: str, method: str, params: Json) -> Json:
    return {"id": request_id, "method": method, "params": params}


def result(request_id: object, value: Json) -> Json:
    return {"id": request_id, "result": value}


def unsupported(request_id: object, method: str) -> Json:
    error = {"code": METHOD_NOT_FOUND, "message": f"longwatch does not support {method}"}
    return {"id": request_id, "error": error}
