import * as React from 'react';

import { ProblemView } from '../parts';
import type { Loaded } from '../polling';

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
