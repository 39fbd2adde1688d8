// The console logs in, and then shows its screens until the login ends.

import { type Admission, asksForPassword, lastLogin, logIn, showLoginForm } from "./login";
import type { Login } from "./server/client";
import { showShell } from "./shell";
import { restoreTheme } from "./theme";

function enter(admission: Admission): void {
  const { client } = admission;
  const stay = new AbortController();
  const leave = (problem?: unknown): void => {
    stay.abort();
    showLoginForm(client.login, problem, enter);
  };
  client.onRefused = leave;
  showShell(admission, stay.signal, {
    logOut: () => leave(),
    switchDatabase: (database) => {
      stay.abort();
      tryLogin({ ...client.login, database });
    },
  });
}

function tryLogin(login: Login): void {
  logIn(login).then(enter, (error: unknown) =>
    showLoginForm(login, asksForPassword(error) ? undefined : error, enter),
  );
}

restoreTheme();
tryLogin(lastLogin());
