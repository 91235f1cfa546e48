"""What a confined CLI needs to use a model that one of the large clouds serves."""

import re
from collections.abc import Mapping

from .installation import Installation
from .needs import Needs, below, in_home, values_of

Environment = Mapping[str, object]

BEDROCK = ("bedrock-runtime.{}.amazonaws.com", "bedrock.{}.amazonaws.com")
MANTLE = ("bedrock-mantle.{}.api.aws",)
_AWS_SIGN_ON = ("portal.sso.{}.amazonaws.com", "oidc.{}.amazonaws.com")


def aws(installation: Installation, variables: Environment, *endpoints: str) -> Needs:
    """Each of `endpoints` is a host with a place for the region."""
    config, credentials, sign_on = in_home(
        installation, ".aws/config", ".aws/credentials", ".aws/sso"
    )
    config = (*values_of(variables, "AWS_CONFIG_FILE"), config)[0]
    credentials = (*values_of(variables, "AWS_SHARED_CREDENTIALS_FILE"), credentials)[0]
    profiles = installation.read(config)
    regions = values_of(variables, "AWS_REGION", "AWS_DEFAULT_REGION")[:1]
    regions = regions or _settings("region", profiles) or ("us-east-1",)
    regions += values_of(variables, "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION")
    model = Needs(
        services=values_of(variables, "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
        hosts=_in_regions(endpoints, regions),
    )
    if variables.get("AWS_BEARER_TOKEN_BEDROCK"):  # This opens only the model, and is enough.
        return model
    token = values_of(variables, "AWS_WEB_IDENTITY_TOKEN_FILE")
    return Needs(
        reads=(config, credentials, sign_on, *token),
        services=model.services,
        hosts=(
            *model.hosts,
            *_in_regions(("sts.{}.amazonaws.com",), regions),
            *_in_regions(_AWS_SIGN_ON, _settings("sso_region", profiles)),
        ),
    )


def _settings(key: str, profiles: str) -> tuple[str, ...]:
    return tuple(re.findall(rf"^{key}\s*=\s*(\S+)", profiles, re.MULTILINE))


def _in_regions(hosts: tuple[str, ...], regions: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(host.format(region) for region in regions for host in hosts)


def google_login(installation: Installation, variables: Environment) -> Needs:
    folder = (*values_of(variables, "CLOUDSDK_CONFIG"), *in_home(installation, ".config/gcloud"))[0]
    usual = below(folder, "application_default_credentials.json")
    path = (*values_of(variables, "GOOGLE_APPLICATION_CREDENTIALS"), *usual)[0]
    # Each of these kinds of login is exchanged for a token on more hosts.
    others = {
        "service_account": ("www.googleapis.com",),
        "external_account": ("sts.googleapis.com", "iamcredentials.googleapis.com"),
        "impersonated_service_account": ("iamcredentials.googleapis.com",),
    }
    kind = str(installation.json(path).get("type"))
    return Needs(reads=(path,), hosts=("oauth2.googleapis.com", *others.get(kind, ())))


def vertex(*regions: str) -> Needs:
    special = {
        "global": "aiplatform.googleapis.com",
        "us": "aiplatform.us.rep.googleapis.com",
        "eu": "aiplatform.eu.rep.googleapis.com",
    }
    return Needs(hosts=tuple(special.get(r, f"{r}-aiplatform.googleapis.com") for r in regions))


def azure_login(variables: Environment) -> Needs:
    """A login of the `az` command cannot be shared, since that rewrites its whole folder."""
    files = values_of(variables, "AZURE_FEDERATED_TOKEN_FILE", "AZURE_CLIENT_CERTIFICATE_PATH")
    hosts = ("login.microsoftonline.com",) if variables.get("AZURE_CLIENT_ID") else ()
    return Needs(reads=files, hosts=hosts)
