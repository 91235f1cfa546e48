import json


def patch(session, **body):
    return session.site.http.patch(session.path, json=body)


def choose(session, **settings):
    response = patch(session, settings=settings)
    assert response.is_success, response.text
    return response.json()["settings"]


def chosen(session):
    """The model and the mode that the quick agent's process really has."""
    return json.loads(session.ask("chosen")["text"])


def refusal(response):
    assert response.is_client_error, response.text
    return response.json()["code"], response.json()["detail"]
