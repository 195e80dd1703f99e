package app;

final class Refusal extends RuntimeException {
    final int status;
    final String code;

    Refusal(int status, String code) {
        this.status = status;
        this.code = code;
    }

    static Refusal invalid() {
        return new Refusal(400, "invalid_request");
    }
}
