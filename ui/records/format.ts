export const DOT = ' · ';

export function number(value: number): string {
  return value.toLocaleString('en-US', { maximumFractionDigits: 2 });
}

export function plural(count: number, noun: string): string {
  return `${number(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function size(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const value = bytes / 1024 ** power;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${['B', 'KB', 'MB', 'GB', 'TB'][power]}`;
}

/** Rounds to whole seconds or minutes, which suits a time that is still changing. */
export function duration(seconds: number): string {
  if (seconds < 99.5) {
    return `${Math.max(0, Math.round(seconds))} s`;
  }
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** More precise than `duration`, for work that has ended. */
export function exactDuration(seconds: number): string {
  if (seconds < 1) {
    return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  }
  if (seconds < 59.95) {
    return `${seconds.toFixed(1)} s`;
  }
  const whole = Math.round(seconds);
  return whole < 3600 ? `${Math.floor(whole / 60)} min ${whole % 60} s` : duration(seconds);
}

/** Joins the parts with a middle dot, and leaves out those that are empty or false. */
export function joinWithDots(parts: readonly (string | false | 0 | null | undefined)[]): string {
  return parts.filter(Boolean).join(DOT);
}

/** Keeps four significant digits of a reported number, and all the digits of a large count. */
export function metric(value: number | null): string {
  if (value === null) {
    return 'not finite';
  }
  const magnitude = Math.abs(value);
  if (magnitude >= 1e12 || (magnitude > 0 && magnitude < 1e-4)) {
    return Number(value.toPrecision(4)).toExponential();
  }
  const digits = magnitude < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 };
  return value.toLocaleString('en-US', digits);
}

/** For example `0.017 to 0.95`, or one value if both ends read the same. */
export function rangeInWords({ low, high }: { low: number | null; high: number | null }): string {
  return [...new Set([metric(low), metric(high)])].join(' to ');
}

export function rate(perSecond: number): string {
  const [value, period] = perSecond < 0.1 ? [60 * perSecond, 'minute'] : [perSecond, 'second'];
  const rounded = value < 10 ? Number(value.toPrecision(2)) : Math.round(value);
  return `${metric(rounded)} a ${period}`;
}

export function timeLeft(expectedEnd: number | null, now: number): string {
  const left = expectedEnd === null ? 0 : expectedEnd - now;
  return left >= 1 ? `about ${duration(left)} left` : '';
}
