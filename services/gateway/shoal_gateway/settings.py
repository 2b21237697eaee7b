"""Where the gateway listens, and the token that it asks for."""

from pydantic import Field, SecretStr

from shoal.settings import EnvSettings


class GatewaySettings(EnvSettings):
    gateway_host: str = "127.0.0.1"
    gateway_port: int = Field(default=8750, ge=0, le=65535)
    token: SecretStr | None = None
