// What the browser remembers. Its storage may be full or forbidden, and the console works without it.

type Store = "localStorage" | "sessionStorage";

export function recall(store: Store, key: string): string | undefined {
  try {
    return window[store].getItem(`freshet.${key}`) ?? undefined;
  } catch {
    return undefined;
  }
}

export function remember(store: Store, key: string, value: string): void {
  try {
    window[store].setItem(`freshet.${key}`, value);
  } catch (error) {
    console.warn(`The browser did not keep "${key}"`, error);
  }
}
