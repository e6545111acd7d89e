// An issuer of access tokens for the client credentials grant. Its one argument is a JSON file of settings.
import { generateKeyPairSync } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import Provider from "oidc-provider";

const settings = JSON.parse(readFileSync(process.argv[2], "utf8"));
const KEY_KINDS = {
  RS256: ["rsa", { modulusLength: 2048 }],
  PS256: ["rsa", { modulusLength: 2048 }],
  ES256: ["ec", { namedCurve: "P-256" }],
  EdDSA: ["ed25519", {}],
};

// A key's name begins with its algorithm. It is made once, so that it outlives a restart.
function key(name) {
  const alg = name.split("-")[0];
  if (!existsSync(`${name}.jwk`)) {
    writeFileSync(`${name}.jwk`, JSON.stringify(generateKeyPairSync(...KEY_KINDS[alg]).privateKey.export({ format: "jwk" })));
  }
  return { ...JSON.parse(readFileSync(`${name}.jwk`, "utf8")), kid: name, alg, use: "sig" };
}

const keys = settings.keys.map(key);
const { alg, kid } = keys[0];
new Provider(settings.url, {
  jwks: { keys },
  clientDefaults: { id_token_signed_response_alg: alg, redirect_uris: [], response_types: [] },
  clients: Object.keys(settings.clients).map((name) => ({
    client_id: name,
    client_secret: settings.secret,
    grant_types: ["client_credentials"],
  })),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      defaultResource: () => "urn:resource",
      getResourceServerInfo: (_, __, client) => ({
        scope: "",
        audience: settings.clients[client.clientId].audience,
        accessTokenFormat: "jwt",
        jwt: { sign: { alg, kid } },
      }),
    },
  },
  ttl: { ClientCredentials: (_, __, client) => settings.clients[client.clientId].seconds },
  extraTokenClaims: (_, token) => settings.clients[token.clientId].claims,
}).listen(settings.port, settings.host);
