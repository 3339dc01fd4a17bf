// Makes one call with stripe-node, and prints its result or its exception as JSON.
const Stripe = require("stripe");

const { port, resource, amount, key, timeout } = JSON.parse(process.argv[2]);
const stripe = new Stripe("sk_test_local", {
  protocol: "http",
  host: "127.0.0.1",
  port,
  maxNetworkRetries: 2,
  timeout: timeout * 1000,
  telemetry: false,
});

const options = key ? [{ idempotencyKey: key }] : [];
stripe[resource]
  .create({ amount, currency: "eur" }, ...options)
  .then(
    (result) => ({
      id: result.id,
      amount: result.amount,
      replayed: result.lastResponse.headers["idempotent-replayed"] === "true",
    }),
    (error) => {
      if (!(error instanceof Stripe.errors.StripeError)) throw error;
      const lost = error instanceof Stripe.errors.StripeConnectionError;
      return { raised: lost ? "no-connection" : error.code };
    },
  )
  .then((outcome) => process.stdout.write(JSON.stringify(outcome), () => process.exit()));
