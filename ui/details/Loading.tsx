import * as React from 'react';

import type { Loaded } from '../hooks';
import { ProblemView } from '../parts';

export function Loading<T>(props: {
  of: Loaded<T>;
  children: (value: T) => React.ReactNode;
}): React.ReactNode {
  const { value, problem } = props.of;
  if (problem) {
    return <ProblemView problem={problem} />;
  }
  return value === undefined ? <p className="raylab-Quiet">Loading…</p> : props.children(value);
}
