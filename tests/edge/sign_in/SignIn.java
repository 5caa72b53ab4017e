import fedpress.Client;
import fedpress.ClientOptions;
import java.io.File;
import java.security.GeneralSecurityException;
import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.security.Signature;
import java.util.Base64;

/** Enrols by an ID token, with a key that the SDK never sees, and prints its public half. */
final class SignIn {
  public static void main(String[] arguments) throws GeneralSecurityException {
    KeyPairGenerator generator = KeyPairGenerator.getInstance("EC");
    generator.initialize(256);
    KeyPair keys = generator.generateKeyPair();
    ClientOptions options =
        ClientOptions.fromFile(new File(arguments[0]))
            .stateDir(new File(arguments[1]))
            .idToken(() -> arguments[2])
            .signer(
                message -> {
                  Signature signature = Signature.getInstance("SHA256withECDSA");
                  signature.initSign(keys.getPrivate());
                  signature.update(message);
                  return signature.sign();
                });
    try (Client client = new Client(options)) {
      client.nextTask();
    }
    System.out.println(Base64.getEncoder().encodeToString(keys.getPublic().getEncoded()));
  }
}
