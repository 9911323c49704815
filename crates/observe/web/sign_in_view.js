// The form for signing in.

import { form, input } from "./controls.js";
import { el } from "./dom.js";
import { signIn } from "./session.js";

/** @returns {import("./api.d.ts").View} */
export function signInView() {
  const user = input("User", { name: "user", autocomplete: "username", autocapitalize: "none" });
  const password = input("Password", {
    name: "password",
    type: "password",
    autocomplete: "current-password",
  });
  const element = el(
    "section",
    "card sign-in",
    el("h2", "", "Sign in"),
    el("p", "aside", "Use your RabbitMQ user. Its permissions decide what you can see and do."),
    form([user, password], "Sign in", () => signIn(user.value, password.value)),
  );
  return { title: "Sign in", element };
}
