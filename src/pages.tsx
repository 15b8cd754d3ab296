import type { JupyterFrontEnd } from '@jupyterlab/application';
import { MainAreaWidget } from '@jupyterlab/apputils';
import { ReactWidget } from '@jupyterlab/ui-components';
import type { Widget } from '@lumino/widgets';
import * as React from 'react';

import { rayIcon } from '../ui/common/icons';

/** Brings the tab with this id to the front, and first creates it if there is none. */
export function openPage(
  shell: JupyterFrontEnd.IShell,
  id: string,
  label: string,
  create: () => Widget
): void {
  if (![...shell.widgets('main')].some(widget => widget.id === id)) {
    const widget = new MainAreaWidget({ content: create() });
    widget.id = id;
    widget.title.icon = rayIcon;
    widget.title.label = label;
    shell.add(widget, 'main');
  }
  shell.activateById(id);
}

/** A tab's content, which is rendered, and so sends requests, only while it is visible. */
export class Page extends ReactWidget {
  constructor(private readonly _content: React.ReactNode) {
    super();
  }

  protected onAfterShow(): void {
    this.update();
  }

  protected onAfterHide(): void {
    this.update();
  }

  protected render(): React.JSX.Element {
    return <div className="raylab-Strip raylab-Page">{this.isVisible && this._content}</div>;
  }
}
