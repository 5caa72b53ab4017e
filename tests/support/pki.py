"""Certificates from an implementation other than ours."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Party:
    """A key with its certificate: self-signed, or from `issuer`."""

    def __init__(self, subject, issuer=None, *, ca=False, days=(-1, 1), host=None, key_ids=False):
        self.private_key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name.from_rfc4514_string(subject)
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(issuer.x509.subject if issuer else name)
            .public_key(self.private_key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now + timedelta(days[0]))
            .not_valid_after(now + timedelta(days[1]))
            .add_extension(x509.BasicConstraints(ca or not issuer, None), critical=True)
        )
        if key_ids:  # They tell authorities of one name apart.
            own = x509.SubjectKeyIdentifier.from_public_key(self.private_key.public_key())
            signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.x509.public_key())
            builder = builder.add_extension(own, False).add_extension(signer, False)
        if host:
            builder = builder.add_extension(
                x509.SubjectAlternativeName([x509.DNSName(host)]), False
            )
        self.x509 = builder.sign((issuer or self).private_key, hashes.SHA256())

    @classmethod
    def read(cls, stem):
        party = cls.__new__(cls)
        party.x509 = x509.load_pem_x509_certificate(stem.with_suffix(".crt").read_bytes())
        party.private_key = serialization.load_pem_private_key(
            stem.with_suffix(".key").read_bytes(), None
        )
        return party

    @property
    def certificate(self):
        return self.x509.public_bytes(PEM).decode()

    @property
    def key(self):
        form = serialization.PrivateFormat.PKCS8
        return self.private_key.private_bytes(PEM, form, serialization.NoEncryption()).decode()

    def request(self):
        """It asks for more than it may have."""
        builder = x509.CertificateSigningRequestBuilder().subject_name(self.x509.subject)
        builder = builder.add_extension(x509.BasicConstraints(True, None), critical=True)
        return builder.sign(self.private_key, hashes.SHA256()).public_bytes(PEM).decode()


def fingerprint(pem):
    return x509.load_pem_x509_certificate(pem.encode()).fingerprint(hashes.SHA256()).hex()
